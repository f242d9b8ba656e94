"""One pass over the stored features that finds the members of slices and applies repaired heads, for every task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads, Predictions
from ladder_ray.core.scorers import Observed, Scorer, score_all
from ladder_ray.core.slices import Slice
from ladder_ray.engine.feature_set import FeatureBatch, FeatureSet
from ladder_ray.run.shards import Places, Shards


@dataclass(frozen=True)
class Application:
    """What is wanted for one task."""

    rows: Ints  # those of the table that it has, in rising order. The results are over these
    labels: Ints  # of those rows
    slices: Sequence[Slice]
    heads: Heads | None = None
    shards: Shards | None = None  # the features that `heads` read, if they are another backbone's


@dataclass(frozen=True)
class Members:
    """Rows of the table, the most typical first."""

    rows: Ints
    scores: Floats

    @classmethod
    def union(cls, parts: Sequence["Members"]) -> Self:
        rows = np.concatenate([np.empty(0, np.int32), *(part.rows for part in parts)])
        scores = np.concatenate([np.empty(0, np.float32), *(part.scores for part in parts)])
        order = np.lexsort((rows, -scores))
        return cls(rows[order], scores[order])


class Applied(NamedTuple):
    answers: Predictions | None
    members: Mapping[str, Members]  # by the slices' keys


class _Job(NamedTuple):
    scorers: Mapping[int | None, Mapping[int, Scorer]]  # by class, and then by the slice's number
    heads: Heads | None


class _TaskRows(NamedTuple):
    """The rows of a batch that one task has."""

    places: Ints  # in the batch
    rows: Ints  # among the task's
    labels: Ints
    features: Places | None


class _Part(NamedTuple):
    answers: Predictions | None
    # For each membership:
    slices: Ints
    rows: Ints
    scores: Floats


def apply_all(features: FeatureSet, applications: Sequence[Application]) -> list[Applied]:
    slices = [{part.key: part for part in application.slices} for application in applications]
    jobs = [_Job(_by_class(own.values()), task.heads) for own, task in zip(slices, applications, strict=True)]
    items = [(features.batch(rows), [_rows_of(task, rows) for task in applications]) for rows in features.all_batches()]
    found, applied = features.executor(partial(_apply, jobs), items), []
    for task, (application, keys) in enumerate(zip(applications, slices, strict=True)):
        parts, answers = [batch[task] for batch in found], None
        if application.heads:
            batches = [own[task].rows for _, own in items]
            answers = Predictions.gathered(
                len(application.rows), batches, [part.answers for part in parts if part.answers]
            )
        applied.append(Applied(answers, dict(zip(keys, _members(parts, len(keys)), strict=True))))
    return applied


def _by_class(slices: Iterable[Slice]) -> dict[int | None, dict[int, Scorer]]:
    scorers: dict[int | None, dict[int, Scorer]] = {}
    for number, part in enumerate(slices):
        scorers.setdefault(part.label, {})[number] = part.attribute.scorer
    return scorers


def _rows_of(application: Application, batch: Ints) -> _TaskRows:
    rows = np.searchsorted(application.rows, batch).clip(max=len(application.rows) - 1).astype(np.int32)
    places = np.flatnonzero(application.rows[rows] == batch).astype(np.int32)
    rows = rows[places]
    return _TaskRows(
        places, rows, application.labels[rows], application.shards.places(rows) if application.shards else None
    )


def _apply(jobs: Sequence[_Job], item: tuple[FeatureBatch, Sequence[_TaskRows]]) -> list[_Part]:
    batch, tasks = item
    observed = batch.observed()
    return [_of_task(job, task, observed) for job, task in zip(jobs, tasks, strict=True)]


def _of_task(job: _Job, task: _TaskRows, observed: Observed) -> _Part:
    observed = observed if len(task.places) == len(observed.features) else observed.take(task.places)
    numbers, rows, scores = [np.empty(0, np.int32)], [task.rows[:0]], [np.empty(0, np.float32)]
    classes = {int(task.labels[places[0]]): places for places in rows_by(task.labels)}
    for label, places in [(None, np.arange(len(task.rows))), *classes.items()]:
        if scorers := job.scorers.get(label):
            values = np.stack(
                list(score_all([*scorers.values()], observed if label is None else observed.take(places)))
            )
            which, members = np.nonzero(values > 0)
            numbers.append(np.array([*scorers], np.int32)[which])
            rows.append(task.rows[places[members]])
            scores.append(values[which, members].astype(np.float32))
    features = task.features.read("vector")[0] if task.features else observed.features
    answers = job.heads.predict(features) if job.heads else None
    return _Part(answers, np.concatenate(numbers), np.concatenate(rows), np.concatenate(scores))


def _members(parts: Sequence[_Part], count: int) -> list[Members]:
    numbers = np.concatenate([part.slices for part in parts])
    rows, scores = np.concatenate([part.rows for part in parts]), np.concatenate([part.scores for part in parts])
    order = np.lexsort((rows, -scores, numbers))
    ends = np.searchsorted(numbers[order], np.arange(count + 1))
    rows, scores = rows[order], scores[order]
    return [Members(rows[start:end], scores[start:end]) for start, end in pairwise(ends)]
