"""The extracted images, handed out as `Examples` a class, a sample or a batch at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, chunks, rows_by
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import Spread, in_turn
from ladder_ray.core.rules import Observed
from ladder_ray.core.splits import strata_of
from ladder_ray.data.table import Table
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.pipeline.portions import Portion
from ladder_ray.store.shards import Shards

_BATCH = 8192
_MOST_IN_A_SCOPE = 20_000
T = TypeVar("T")


@dataclass(frozen=True)
class Extracted:
    table: Table
    shards: Shards
    head: Heads
    surrogates: tuple[Shards, ...] = ()
    spread: Spread = in_turn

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
        return strata_of(self.table.labels[self.val], self.head.bias.shape[1])

    def of(self, table: Table) -> "Extracted":
        """For some of the same images, in any order."""
        own, *others = (replace(one, images=table.fingerprints) for one in (self.shards, *self.surrogates))
        return replace(self, table=table, shards=own, surrogates=tuple(others))

    def batches(self, rows: Ints) -> Iterator[Ints]:
        ordered = self.shards.in_stored_order(rows)
        return (ordered[at] for at in chunks(len(ordered), _BATCH))

    def portion(self, rows: Ints) -> Portion:
        table, labels = self.table, self.table.labels[rows]
        own, *others = (shards.places(rows) for shards in (self.shards, *self.surrogates))
        columns, has_test = {name: values[rows] for name, values in table.columns.items()}, table.is_test[rows].any()
        return Portion(own, tuple(others), columns, labels, table.groups_of(rows), self._strata[labels], bool(has_test))

    def observed(self, rows: Ints) -> Observed:
        return self.portion(rows).observed()

    def examples(self, rows: Ints) -> Examples:
        return self.portion(rows).examples(self.head)

    def margins(self, rows: Ints) -> Floats:
        """Of any number of val rows. (n,) -> (n,)"""
        batches, found = list(self.batches(rows)), np.empty(len(self.table))
        margins = self.spread(partial(_margins, self.head), [*map(self.portion, batches)])
        for batch, some in zip(batches, margins, strict=True):
            found[batch] = some
        return found[rows]


def _margins(head: Heads, portion: Portion) -> Floats:
    return portion.examples(head).margins


@dataclass(frozen=True)
class StoredHalf:
    """A `Half` that is read from the shards. Of a very large class it holds a part, drawn by lot."""

    extracted: Extracted
    rows: Ints
    seed: int

    @property
    def labels(self) -> list[int]:
        return list(self._classes)

    @cached_property
    def _classes(self) -> dict[int, Ints]:
        labels, rng = self.extracted.table.labels, np.random.default_rng(self.seed)
        classes = (self.rows[at] for at in rows_by(labels[self.rows]))
        return {int(labels[rows[0]]): np.sort(rng.permutation(rows)[:_MOST_IN_A_SCOPE]) for rows in classes}

    def rows_of(self, label: int | None) -> Ints:
        if label is not None:
            return self._classes.get(label, self.rows[:0])
        labels = self.extracted.table.labels[self.rows]
        return self.rows[uniform_sample(labels, _MOST_IN_A_SCOPE, np.random.default_rng(self.seed))]

    def of(self, label: int | None) -> Examples:
        return self.extracted.examples(self.rows_of(label))

    def each(self, jobs: Mapping[int, Callable[[Examples], T]]) -> dict[int, T]:
        """Neighbouring classes are read together, since they are stored together."""
        labels = sorted(jobs)
        starts = np.cumsum([0, *(len(self.rows_of(label)) for label in labels)])[:-1]
        batches = [[labels[at] for at in some] for some in rows_by(starts // _BATCH)]
        items = [
            (self.extracted.portion(np.concatenate([*map(self.rows_of, batch)])), {one: jobs[one] for one in batch})
            for batch in batches
        ]
        found = self.extracted.spread(partial(_by_class, self.extracted.head), items)
        return dict(zip(labels, (result for results in found for result in results), strict=True))


def _by_class(head: Heads, item: tuple[Portion, Mapping[int, Callable[[Examples], T]]]) -> Sequence[T]:
    portion, jobs = item
    examples = portion.examples(head)
    return [job(examples.take(np.flatnonzero(examples.labels == label))) for label, job in jobs.items()]
