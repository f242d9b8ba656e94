"""Stage: part an audit into its tasks. They share the features, the splits and the encoder's sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import AnsweredTask, Discovery, Model, TaskData
from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.labels import UNLABELLED
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.feature_set import FeatureSet


def with_answers(features: FeatureSet, model: Model, progress: Progress) -> list[AnsweredTask]:
    """Answer every task in one pass over the features. Each leaves out the rows that lack its label."""
    table, answered = features.table, []
    with progress.stage("predict", "Counting the classifier's errors"):
        answers = features.answers([task.head for task in model.tasks], table.task_labels)
    for task, labels, predicted in zip(model.tasks, table.task_labels.T, answers, strict=True):
        rows, own = np.flatnonzero(labels != UNLABELLED), replace(features, table=replace(table, labels=labels))
        if len(rows) < len(table):
            own, predicted = own.of(own.table.take(rows)), predicted.take(rows)
        own = replace(own, head=task.head, predicted=predicted)
        if task.name is None or len(np.unique(own.table.labels[own.val])) == 2:
            answered.append(AnsweredTask(task, own, rows))
    if not answered:
        raise InputError("No output has both positive and negative images in val. Check the labels.")
    return answered


def with_samples(answered: Sequence[AnsweredTask], halves: ValSplit, embeddings: Floats) -> list[TaskData]:
    found = []
    for part in answered:
        own, labelled = halves.among(part.rows), np.isin(halves.sampled, part.rows)
        sample = part.features.sample(own.sampled, embeddings[labelled], own.weights)
        found.append(TaskData(part.task, part.features, part.rows, own, sample))
    return found


def shared_rate(settings: Settings, tasks: int) -> Settings:
    """The chance of a false cause is that of the whole run, so the tasks share it."""
    rate = settings.confirm.false_discovery_rate / tasks
    return settings.model_copy(update={"confirm": settings.confirm.model_copy(update={"false_discovery_rate": rate})})


def numbered(discoveries: Sequence[Discovery]) -> list[Discovery]:
    """Number the causes and the slices over all tasks. Each task's first cause comes before any second."""
    ranks = [
        (place, -cause.importance, task)
        for task, discovery in enumerate(discoveries)
        for place, cause in enumerate(discovery.causes)
    ]
    ids = {(task, place): f"c{number}" for number, (place, _, task) in enumerate(sorted(ranks), 1)}
    found, earlier_slices = [], 0
    for task, discovery in enumerate(discoveries):
        causes = tuple(replace(cause, id=ids[task, place]) for place, cause in enumerate(discovery.causes))
        found.append(replace(discovery, causes=causes, earlier_slices=earlier_slices))
        earlier_slices += len(discovery.findings)
    return found
