"""Stored features with their labels, read as `Examples` a class, a sample or a batch at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, Texts, chunks, rows_by
from ladder_ray.core.examples import Examples, Sample
from ladder_ray.core.heads import Heads, Predictions
from ladder_ray.core.properties import by_name
from ladder_ray.core.protocols import Executor, serial_map
from ladder_ray.core.scorers import Observed
from ladder_ray.core.splits import strata_of
from ladder_ray.data.table import Table
from ladder_ray.discover.sampling import sampling_weights, uniform_sample
from ladder_ray.run.shards import Places, Shards

_BATCH = 8192  # rows in one task: 64 MB of features at a width of 2,048
_OWN = ("vector", "properties")
_MOST_IN_A_SCOPE = 20_000  # images of one class, or of all pooled, that a method holds at once
_POOLED_OF_A_CLASS, _MOST_POOLED = 40, 40_000  # with many classes the evidence lies across them, so more are pooled
T = TypeVar("T")


@dataclass(frozen=True)
class FeatureBatch:
    """Some rows of a `FeatureSet`. It is small enough to send to a worker, which reads the features itself."""

    own: Places
    surrogates: tuple[Places, ...]
    columns: Mapping[str, Floats | Texts]
    labels: Ints
    groups: Ints | None
    strata: Ints
    has_test: bool
    predicted: Predictions | None
    scored: Mapping[str, Floats]

    def observed(self, vectors: Sequence[Sequence[Floats]] = ()) -> Observed:
        """`vectors` are those of `own` and of each surrogate, if they have been read already."""
        (features, properties), *others = vectors or [
            self.own.read(*_OWN),
            *(places.read("vector") for places in self.surrogates),
        ]
        return Observed(features, by_name(properties), self.columns, tuple(other for (other,) in others), self.scored)

    def examples(self, head: Heads, observed: Observed) -> Examples:
        """The one way by which labels reach a method."""
        if self.has_test:
            raise AssertionError("test labels are only for the report")
        answers, _, margins = self.predicted or head.predict(observed.features, self.labels)
        return Examples(self.labels, margins, answers != self.labels, self.groups, observed, self.strata, answers)


@dataclass(frozen=True)
class FeatureSet:
    """The features of each row of `table`, and the classifier's head over them."""

    table: Table
    shards: Shards
    head: Heads
    surrogates: tuple[Shards, ...] = ()
    executor: Executor = serial_map
    scored: Mapping[str, Floats] = field(default_factory=dict)  # as in `Observed`, over the rows of the table
    predicted: Predictions | None = None  # by `head`, if they have been made for every image

    @cached_property
    def key(self) -> tuple[str, ...]:
        """Changes when any of val's vectors would."""
        return tuple(shards.key(self.val) for shards in (self.shards, *self.surrogates))

    @cached_property
    def val(self) -> Ints:
        return np.flatnonzero(self.shards.readable & ~self.table.is_test)

    @cached_property
    def test(self) -> Ints:
        return np.flatnonzero(self.shards.readable & self.table.is_test)

    @cached_property
    def _strata(self) -> Ints:
        return strata_of(self.table.labels[self.val], self.table.labels.max() + 1)

    def of(self, table: Table) -> Self:
        """The same features for a table that has some of the same images, in any order."""
        own, *others = (replace(one, images=table.fingerprints) for one in (self.shards, *self.surrogates))
        return replace(self, table=table, shards=own, surrogates=tuple(others), predicted=None)

    @cached_property
    def predictions(self) -> Predictions:
        """Over the rows of the table. An unreadable image has -1 and NaN, and a test image has no margin."""
        return self.predicted or self.answers([self.head], self.table.labels[:, None])[0]

    def answers(self, heads: Sequence[Heads], labels: Ints) -> list[Predictions]:
        """Apply each head to every image, in one pass. `labels` are (rows, heads)."""
        batches = self.all_batches()
        items = [(self.shards.places(rows), None if self.table.is_test[rows[0]] else labels[rows]) for rows in batches]
        found = self.executor(partial(_answers, heads), items)
        return [Predictions.gathered(len(self.table), batches, parts) for parts in zip(*found, strict=True)]

    def batches(self, rows: Ints) -> Iterator[Ints]:
        ordered = self.shards.in_stored_order(rows)
        return (ordered[at] for at in chunks(len(ordered), _BATCH))

    def all_batches(self) -> list[Ints]:
        """Of every readable row. None mixes val with test."""
        return [*self.batches(self.val), *self.batches(self.test)]

    def batch(self, rows: Ints) -> FeatureBatch:
        table, labels = self.table, self.table.labels[rows]
        own, *others = (shards.places(rows) for shards in (self.shards, *self.surrogates))
        columns, has_test = {name: values[rows] for name, values in table.columns.items()}, table.is_test[rows].any()
        groups, strata = table.groups_of(rows), self._strata[labels]
        scored = {key: scores[rows] for key, scores in self.scored.items()}
        predicted = self.predicted and self.predicted.take(rows)
        return FeatureBatch(own, tuple(others), columns, labels, groups, strata, bool(has_test), predicted, scored)

    def observed(self, rows: Ints) -> Observed:
        return self.batch(rows).observed(
            [self.shards.gather(rows, *_OWN), *(other.gather(rows, "vector") for other in self.surrogates)]
        )

    def examples(self, rows: Ints) -> Examples:
        return self.batch(rows).examples(self.head, self.observed(rows))

    def sample(self, rows: Ints, embeddings: Floats, weights: Floats | None = None) -> Sample:
        """The encoder's sample of val, given the embeddings of its rows. With no `weights`, it favours low margins."""
        if weights is not None:
            return Sample(self.examples(rows), embeddings, weights)
        val, weights = self.val, np.zeros(len(self.table))
        if len(rows):
            weights[val] = sampling_weights(self.table.labels[val], self.predictions.margins[val], np.isin(val, rows))
        return Sample(self.examples(rows), embeddings, weights[rows])


def _answers(heads: Sequence[Heads], item: tuple[Places, Ints | None]) -> list[Predictions]:
    places, labels = item
    (features,) = places.read("vector")
    return [head.predict(features, None if labels is None else labels[:, task]) for task, head in enumerate(heads)]


@dataclass(frozen=True)
class StoredClasses:
    """A `ByClass` that is read from the shards. Of a very large class it holds a random part."""

    features: FeatureSet
    rows: Ints
    seed: int

    @property
    def labels(self) -> list[int]:
        return list(self._classes)

    @cached_property
    def _classes(self) -> dict[int, Ints]:
        labels, rng = self.features.table.labels, np.random.default_rng(self.seed)
        classes = (self.rows[at] for at in rows_by(labels[self.rows]))
        return {int(labels[rows[0]]): np.sort(rng.permutation(rows)[:_MOST_IN_A_SCOPE]) for rows in classes}

    def rows_of(self, label: int | None) -> Ints:
        if label is not None:
            return self._classes.get(label, self.rows[:0])
        labels = self.features.table.labels[self.rows]
        size = int(np.clip(_POOLED_OF_A_CLASS * len(self._classes), _MOST_IN_A_SCOPE, _MOST_POOLED))
        return self.rows[uniform_sample(labels, size, np.random.default_rng(self.seed))]

    def of(self, label: int | None) -> Examples:
        return self.features.examples(self.rows_of(label))

    def each(self, jobs: Mapping[int, Callable[[Examples], T]]) -> dict[int, T]:
        """Neighbouring classes are read together, since they are stored together."""
        labels = sorted(jobs)
        starts = np.cumsum([0, *(len(self.rows_of(label)) for label in labels)])[:-1]
        batches = [[labels[at] for at in some] for some in rows_by(starts // _BATCH)]
        items = [
            (self.features.batch(np.concatenate([*map(self.rows_of, batch)])), {one: jobs[one] for one in batch})
            for batch in batches
        ]
        found = self.features.executor(partial(_by_class, self.features.head), items)
        return dict(zip(labels, (result for results in found for result in results), strict=True))


def _by_class(head: Heads, item: tuple[FeatureBatch, Mapping[int, Callable[[Examples], T]]]) -> Sequence[T]:
    batch, jobs = item
    examples = batch.examples(head, batch.observed())
    return [job(examples.take(np.flatnonzero(examples.labels == label))) for label, job in jobs.items()]
