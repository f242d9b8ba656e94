"""Stage: look for the causes in a sample of train, which shows whether the classifier had such images to learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import Discovery, Model, TaskData
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.scorers import Mark, Observed
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Slice
from ladder_ray.core.splits import random_stream
from ladder_ray.core.statistics import proportion
from ladder_ray.data.reading import Data
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import extract_features
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.engine.train_split import with_files
from ladder_ray.run.findings import InTrain

_IMAGES, _FAVOURED_CAUSES = 600, 4  # the classes of the first causes share half of the images


def causes_in_train(
    runtime: Runtime, data: Data, model: Model, task: TaskData, discovery: Discovery, settings: Settings
) -> dict[str, InTrain]:
    """By the causes' ids. An audit does not need train, so one whose images or labels cannot be read is passed over."""
    causes = [cause for cause in discovery.causes if cause.weak and _can_be_scored(cause)]
    if not (causes and model.classifier.backbone and settings.data.check_train):
        return {}
    try:
        train = data.train(task.task.classes)
    except InputError:
        return {}
    if not train:
        return {}
    favoured = np.array(
        [part.label for cause in causes[:_FAVOURED_CAUSES] for part in cause.weak if part.label is not None], int
    )
    rows = uniform_sample(train.labels, _IMAGES, random_stream(settings.seed, "train sample"), favoured)
    sample = with_files(runtime, train.take(rows), task.features.table.decoding)
    with runtime.progress.stage("extract-train", "Looking for the causes in train"):
        try:
            backbone, head = model.classifier.network, task.features.head
            features = extract_features(runtime, sample, backbone, head, {}, 1, cache="train-features")
        except InputError:
            return {}
        marks = {cause.attribute.scorer.key: cause.attribute.scorer for cause in causes}.values()
        scored = TableScorer(runtime, sample, None).mark_scores(
            [one for one in marks if isinstance(one, Mark)], features.val
        )
        return dict(_prevalences(causes, replace(features, scored=scored), np.bincount(train.labels)))


def _can_be_scored(cause: Cause) -> bool:
    """Without the encoder or a surrogate, which would take far longer."""
    reads = {name for part in cause.weak for name in part.attribute.scorer.reads}
    return reads <= {"features", "measures", "columns"} or cause.is_confounder


def _prevalences(causes: Sequence[Cause], train: FeatureSet, class_sizes: Ints) -> Iterator[tuple[str, InTrain]]:
    observed, labels = train.observed(train.val), train.table.labels[train.val]
    weights = class_sizes[labels] / np.bincount(labels)[labels]
    for cause in causes:
        parts = [part for part in cause.weak if part.label is None or part.label in labels]
        if not parts:
            continue
        members = [_members(part, observed, labels) for part in parts]
        sampled = proportion(np.concatenate(members))
        told = cause.tells.label if cause.tells else None
        yield (
            cause.id,
            InTrain(
                size=sampled.size,
                share=np.mean([inside.mean() for inside in members]),
                interval=sampled.interval,
                val_share=np.mean([part.inside.size / (part.inside.size + part.outside.size) for part in parts]),
                tells=None
                if told is None
                else _share(labels == told, weights * cause.attribute.scorer.holds(observed)),
                usual=None if told is None else _share(labels == told, weights),
            ),
        )


def _members(part: Slice, observed: Observed, labels: Ints) -> Bools:
    """Among the images of its class."""
    return part.attribute.scorer.holds(
        observed if part.label is None else observed.take(np.flatnonzero(labels == part.label))
    )


def _share(which: Bools, weights: Floats) -> float | None:
    return float(np.average(which, weights=weights)) if weights.any() else None
