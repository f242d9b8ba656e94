"""Stage: look for the causes in a sample of train, which shows whether the classifier had such images to learn from."""

from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import Discovery, Model, TaskData
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.scorers import Column, Mark, Observed
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.core.statistics import proportion
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.features import extract_features
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.engine.train_split import with_files
from ladder_ray.run.findings import InTrain

_IMAGES, _FAVOURED_CAUSES = 600, 4  # the classes of the first causes share half of the images
_MOST_MISSING = 0.1  # of a column's cells in train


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
    if not train or not (causes := [cause for cause in causes if _is_filled(cause, train, task.features.table)]):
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
    observed, labels = replace(features, scored=scored).observed(features.val), sample.labels[features.val]
    val_labels = task.features.table.labels[task.features.val]
    sizes = [np.bincount(own, minlength=len(task.classes)) for own in (train.labels, val_labels)]
    return {cause.id: found for cause in causes if (found := _prevalence(cause, observed, labels, *sizes))}


def _can_be_scored(cause: Cause) -> bool:
    """Without the encoder or a surrogate, which would take far longer."""
    reads = {name for part in cause.weak for name in part.attribute.scorer.reads}
    return reads <= {"features", "measures", "columns"} or cause.is_confounder


def _is_filled(cause: Cause, train: Table, val: Table) -> bool:
    """Whether train has the column that it reads, if any. One that is filled only for val says nothing of train."""
    scorer = cause.attribute.scorer
    if not isinstance(scorer, Column):
        return "columns" not in scorer.reads
    values = train.columns[scorer.column]
    missing = values == "" if values.dtype == object else np.isnan(values)
    return bool(values.dtype == val.columns[scorer.column].dtype and np.mean(missing) < _MOST_MISSING)


def _prevalence(cause: Cause, observed: Observed, labels: Ints, train_sizes: Ints, val_sizes: Ints) -> InTrain | None:
    """The sample favours some classes, so it is weighted to val's mix, or for `tells` to train's."""
    if not (parts := [part for part in cause.weak if part.label is None or part.label in labels]):
        return None
    as_in_val, as_in_train = (sizes[labels] / np.bincount(labels)[labels] for sizes in (val_sizes, train_sizes))
    scopes = [np.flatnonzero((labels == part.label) | (part.label is None)) for part in parts]
    members = np.concatenate(
        [part.attribute.scorer.holds(observed.take(rows)) for part, rows in zip(parts, scopes, strict=True)]
    )
    weights = as_in_val[np.concatenate(scopes)]
    if (share := _share(members, weights)) is None:
        return None
    size, scorer = round(weights.sum() ** 2 / (weights**2).sum()), cause.attribute.scorer  # Kish's effective size
    # A scorer on the classifier's features always knows the class, most of all in the images that it learnt from.
    told = labels == cause.tells.label if cause.tells and not scorer.needs_the_classifier else None
    return InTrain(
        size=len(members),
        share=share,
        interval=proportion(np.arange(size) < round(share * size)).interval,
        val_share=sum(part.inside.size for part in parts) / sum(part.inside.size + part.outside.size for part in parts),
        tells=None if told is None else _share(told, as_in_train * scorer.holds(observed)),
        usual=None if told is None else _share(told, as_in_train),
    )


def _share(which: Bools, weights: Floats) -> float | None:
    return float(np.average(which, weights=weights)) if weights.any() else None
