"""A repair that trains the backbone, by LoRA or by a baseline method, and is judged on val images kept from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError, WorseRepairError, some
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import BaselineName, RepairSettings, Settings
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import cut, random_keys, random_stream
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_features, require_readable
from ladder_ray.engine.network_jobs import FineTune, ImageFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier, head_of
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.pipeline.records import RepairedModel
from ladder_ray.pipeline.repair.groups import Source, column_of, group_attributes
from ladder_ray.pipeline.repair.lora import train_lora
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.backbone.refit import refit_rule
from ladder_ray.repairs.backbone.training_loop import Schedule
from ladder_ray.repairs.baselines.methods import BASELINES, Trainer
from ladder_ray.repairs.baselines.objectives import Annotations
from ladder_ray.repairs.operating_point import with_threshold
from ladder_ray.repairs.scoring import Judge
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.repairs.training_set import TrainingSet
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.shards import Shards

_HELD_OUT = 0.2  # the share of val that sets the new threshold and judges the repair: as much as one fold of a head's
_MOST_FOR_A_RULE = 20_000  # images to fit a slice's rule to again, which bounds the memory that it takes


def repair_backbone(
    runtime: Runtime,
    data: Data,
    train: Table | None,
    features: ImageFeatures,
    classifier: Classifier,
    surrogates: Mapping[str, Surrogate],
    findings: Sequence[Finding],
    rows: Ints,
    training_set: Callable[[], TrainingSet],
    settings: Settings,
) -> RepairedModel:
    """Train on most of val and on any train split. `training_set` builds the training set of the val `rows`."""
    table, val, limit, original = features.table, features.val, settings.data.max_unreadable, classifier.network
    held_out = _held_out(features, settings.seed)
    sources, layers = [Source(features, np.setdiff1d(val, held_out))], tuple[Layer, ...]()
    learnt = f"{len(sources[0].rows):,} of the {len(val):,} val images"
    if train:
        with runtime.progress.stage("extract-train", "Finding the slices in the train images"):
            more = extract_features(runtime, train, original, features.head, surrogates, limit, cache="train-features")
        sources.append(Source(more, more.val))
    learnt += f" and {len(sources[1].rows):,} train images" if train else " alone, since the data has no train split"
    images = ImageFiles(table.root, column_of(sources, "paths"), original.preprocessing, table.bit_depth)
    if settings.repair.method == "lora":
        backbone, layers, how = train_lora(runtime, original, images, sources, findings, settings)
        account = f"The head and low-rank adapters were trained on {learnt}. The adapters were merged into {how}."
    else:
        method = cast(BaselineName, settings.repair.method)
        attributes, grouped = group_attributes(data, classifier.classes, sources, findings, settings)
        backbone = _train_baseline(runtime, method, original, images, sources, attributes, settings)
        account = f"The whole network was trained by {BASELINES[method].title}{grouped}, on {learnt}."
    head = head_of(backbone, classifier.output, None)
    with runtime.progress.stage("extract-repaired", "Running the repaired model"):
        shards = extract_features(runtime, table, backbone, head, {}, limit).shards
        require_readable("The repaired model", table.paths, shards, features.shards.unreadable)
        rules = tuple(_refitted_rules(features, shards, findings, settings.seed))
    judged = np.isin(rows, held_out)
    outcome = _judge(head, shards.read("vector", rows[judged]), training_set(), judged, account, settings.repair)
    taught = {*table.labels[val], *(train.labels if train else ())}
    absent = [name for at, name in enumerate(classifier.classes.names) if at not in taught]
    warning = f"The repair changed the backbone with no image of {some(absent)}, and may do worse on them."
    learnt_from = [*table.fingerprints[val], *(train.fingerprints if train else ())]
    return RepairedModel(outcome, backbone, shards, rules, learnt_from, layers, (warning,) * bool(absent))


def _held_out(features: ImageFeatures, seed: int) -> Ints:
    table, val = features.table, features.val
    keys = random_keys(table.fingerprints[val], seed, "judged")
    rows = val[cut(table.labels[val], table.groups_of(val), _HELD_OUT, keys)]
    if len(np.unique(table.labels[rows])) < 2:
        raise InputError("Val has too few images or groups to keep some of two classes back, to judge a new backbone.")
    return rows


def _train_baseline(
    runtime: Runtime,
    method: BaselineName,
    backbone: Backbone,
    images: ImageFiles,
    sources: Sequence[Source],
    attributes: Ints,
    settings: Settings,
) -> Backbone:
    labels = column_of(sources, "labels")
    schedule = Schedule(np.arange(len(labels)), settings.train, settings.seed)
    known, in_train = Annotations(labels, attributes), schedule.rows[len(sources[0].rows) :]
    trainer = Trainer(method, settings.baseline, known, schedule, head_only=False, familiar=in_train)

    def train(checkpoints: CheckpointFile) -> bytes:
        job = FineTune(backbone, trainer, images, labels[:0], checkpoints)
        return runtime.fit_network(job, settings.train.batch_size)[0]

    arrays = (column_of(sources, "fingerprints"), labels, attributes, in_train)
    key = (*arrays, images.bit_depth, method, settings.baseline, settings.train, settings.seed)
    return runtime.train_once("retrain", "Training the network", backbone, key, train)


def _judge(
    head: Heads, features: Floats, training: TrainingSet, judged: Bools, account: str, settings: RepairSettings
) -> RepairOutcome:
    """Set the new threshold, and compare with the classifier. `features` are the new ones of the `judged` rows."""
    labels, weights = training.labels[judged], Judge.balanced(training).weights[judged]
    before = training.original.margins_and_errors(training.features[judged], labels)[1]
    if training.original.threshold is not None:
        scores, positive = np.diff(head.logits(features))[:, 0], labels == 1
        head = with_threshold(head, scores, positive, before != positive, settings.hold)
    after = head.margins_and_errors(features, labels)[1]
    old, new = (float(np.average(~wrong, weights=weights)) for wrong in (before, after))
    if new < old and not settings.allow_worse:
        raise WorseRepairError(settings.method, new, old)
    return RepairOutcome(settings.method, head, account, (), {"none": old, settings.method: new})


def _refitted_rules(features: ImageFeatures, new: Shards, findings: Sequence[Finding], seed: int) -> Iterator[Rule]:
    """The rule of a confirmed slice that reads only the features is fitted to the `new` ones, for the same members."""
    labels, val = features.table.labels, features.val
    for finding in findings:
        label, rule = finding.candidate.label, finding.candidate.rule
        if finding.status == "confirmed" and rule.needs == "features":
            rows = val if label is None else val[labels[val] == label]
            rows = rows[uniform_sample(labels[rows], _MOST_FOR_A_RULE, random_stream(seed, "refit"))]
            rule = refit_rule(new.read("vector", rows), rule.holds(features.observed(rows)))
        yield rule
