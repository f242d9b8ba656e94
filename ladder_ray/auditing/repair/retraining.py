"""What all repairs of the backbone share: the images to learn from, and running the new network over val and test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.groups import Source, column_of
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import RepairSettings
from ladder_ray.core.splits import cut, random_keys, random_stream
from ladder_ray.data.table import Table
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import extract_features, require_readable
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.engine.train_split import with_files
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import head_of
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.judge import Candidate
from ladder_ray.repairs.operating_point import with_threshold
from ladder_ray.repairs.select import RepairOutcome

_HELD_OUT = 0.2  # the share of val that sets the new threshold and judges the repair: as much as one fold of a head's


def held_out_rows(features: FeatureSet, seed: int) -> Ints:
    table, val = features.table, features.val
    keys = random_keys(table.fingerprints[val], seed, "judged")
    rows = val[cut(table.labels[val], table.groups_of(val), _HELD_OUT, keys)]
    if len(np.unique(table.labels[rows])) < 2:
        raise InputError("Val has too few images or groups to keep some of two classes back, to judge a new backbone.")
    return rows


def train_images(problem: Problem) -> Table | None:
    """The train split, if there is one. A repair by edits needs only a sample of it."""
    runtime, settings = problem.runtime, problem.settings
    if not (train := problem.data.with_train().train(problem.task.task.classes)):
        return None
    if settings.repair.method in ("auto", "edited-lora"):
        rng = random_stream(settings.seed, "train images")
        train = train.take(uniform_sample(train.labels, settings.lora.edited_images // 2, rng))
    return with_files(runtime, train, problem.features.table.decoding)


def sources_of(
    problem: Problem, train: Table | None, held_out: Ints, surrogates: Mapping[str, Surrogate]
) -> list[Source]:
    """The rest of val, and any train images with all that the scorers read of them."""
    runtime, features = problem.runtime, problem.features
    sources = [Source(features, np.setdiff1d(features.val, held_out))]
    if train:
        with runtime.progress.stage("extract-train", "Finding the slices in the train images"):
            backbone, limit = problem.classifier.network, problem.settings.data.max_unreadable
            more = extract_features(runtime, train, backbone, features.head, surrogates, limit, cache="train-features")
            marks = [cause.confounder.scorer for cause in problem.discovery.causes if cause.confounder]
            # The encoder may have learnt from these images, so no concept is looked for in them.
            scored: dict[str, Floats] = dict.fromkeys(features.scored, np.full(len(train), np.nan))
            scored |= TableScorer(runtime, train, None).mark_scores(marks, more.val)
            sources.append(Source(replace(more, scored=scored), more.val))
    return sources


def files_of(sources: Sequence[Source], backbone: Backbone) -> ImageFiles:
    table = sources[0].features.table
    return ImageFiles(table.root, column_of(sources, "paths"), backbone.preprocessing, table.decoding)


def learnt(sources: Sequence[Source]) -> str:
    """For the report: it completes "trained on ..."."""
    val = f"{len(sources[0].rows):,} of the {len(sources[0].features.val):,} val images"
    return (
        f"{val} and {len(sources[1].rows):,} train images"
        if sources[1:]
        else f"{val} alone, since there are no train images"
    )


def rerun(problem: Problem, backbone: Backbone, sources: Sequence[Source], held_out: Ints) -> RepairedModel:
    """Run the new backbone, and set its threshold on the `held_out` rows. Its outcome has yet to be judged."""
    runtime, settings = problem.runtime, problem.settings
    features, head = problem.features, head_of(backbone, problem.task.task.classes.output, None)
    table, labels = features.table, features.table.labels[held_out]
    with runtime.progress.stage("extract-repaired", "Running the repaired model"):
        shards = extract_features(runtime, table, backbone, head, {}, settings.data.max_unreadable).shards
        require_readable("The repaired model", table.paths, shards, features.shards.unreadable)
    if features.head.threshold is not None:
        before = features.head.logits(features.shards.read("vector", held_out)).argmax(axis=1) == 1
        scores = np.diff(head.logits(shards.read("vector", held_out)))[:, 0]
        head = with_threshold(head, scores, labels == 1, before, settings.repair.hold)
    seen = [Source(features, features.val), *sources[1:]]
    taught = set(column_of(seen, "labels"))
    absent = [name for at, name in enumerate(problem.task.classes) if at not in taught]
    warning = f"The repair changed the backbone with no image of {some(absent)}, and may do worse on them."
    outcome, learnt_from = RepairOutcome(settings.repair.method, head, ""), column_of(seen, "fingerprints")
    return RepairedModel(outcome, backbone, shards, learnt_from.tolist(), (), (warning,) * bool(absent))


def as_named(method: str, margins: Floats, settings: RepairSettings) -> Candidate:
    return Candidate(method, margins, "nothing" if settings.allow_worse else "not worse")
