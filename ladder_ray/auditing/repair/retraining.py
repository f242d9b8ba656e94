"""What all repairs of the backbone share: the images to learn from, and running the new network over val and test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import RepairedModel, Survey
from ladder_ray.auditing.repair.groups import Source, column_of
from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import cut, random_keys
from ladder_ray.data.table import Table
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_features, require_readable
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier, head_of
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.operating_point import with_threshold
from ladder_ray.repairs.select import RepairOutcome

_HELD_OUT = 0.2  # the share of val that sets the new threshold and judges the repair: as much as one fold of a head's


def held_out_rows(features: ImageFeatures, seed: int) -> Ints:
    table, val = features.table, features.val
    keys = random_keys(table.fingerprints[val], seed, "judged")
    rows = val[cut(table.labels[val], table.groups_of(val), _HELD_OUT, keys)]
    if len(np.unique(table.labels[rows])) < 2:
        raise InputError("Val has too few images or groups to keep some of two classes back, to judge a new backbone.")
    return rows


def sources_of(
    runtime: Runtime,
    train: Table | None,
    features: ImageFeatures,
    held_out: Ints,
    backbone: Backbone,
    surrogates: Mapping[str, Surrogate],
    survey: Survey,
    settings: Settings,
) -> list[Source]:
    """The rest of val, and any train images with all that the rules read of them."""
    sources, detectors = (
        [Source(features, np.setdiff1d(features.val, held_out))],
        [one.detector for one in survey.confounders],
    )
    if train:
        with runtime.progress.stage("extract-train", "Finding the slices in the train images"):
            arguments = (train, backbone, features.head, surrogates, settings.data.max_unreadable)
            more = extract_features(runtime, *arguments, cache="train-features", appearance=bool(detectors))
            # The encoder may have learnt from these images, so no concept is looked for in them.
            unasked = {phrase: np.full(len(train), np.nan) for phrase in features.concepts}
            sources.append(Source(replace(more.with_confounders(detectors), concepts=unasked), more.val))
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


def rerun(
    runtime: Runtime,
    backbone: Backbone,
    sources: Sequence[Source],
    held_out: Ints,
    classifier: Classifier,
    settings: Settings,
) -> RepairedModel:
    """Run the new backbone, and set its threshold on the `held_out` rows. Its outcome has yet to be judged."""
    features, head = sources[0].features, head_of(backbone, classifier.output, None)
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
    absent = [name for at, name in enumerate(classifier.classes.names) if at not in taught]
    warning = f"The repair changed the backbone with no image of {some(absent)}, and may do worse on them."
    outcome, learnt_from = RepairOutcome(settings.repair.method, head, "", (), {}), column_of(seen, "fingerprints")
    return RepairedModel(outcome, backbone, shards, learnt_from.tolist(), (), (warning,) * bool(absent))
