"""The extracted images, handed out as `Examples` a class, a sample or a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads, margins
from ladder_ray.core.properties import by_name
from ladder_ray.core.rules import Observed
from ladder_ray.core.splits import strata_of
from ladder_ray.data.table import Table
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.store.shards import Shards

_BATCH = 8192
_MOST_POOLED = 20_000


@dataclass(frozen=True)
class Extracted:
    table: Table
    shards: Shards
    head: Heads
    surrogates: tuple[Shards, ...] = ()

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
    def val_margins(self) -> Floats:
        """(rows of the table,), NaN off val"""
        found = np.full(len(self.table), np.nan)
        for rows in self.batches(self.val):
            found[rows] = self.examples(rows).margins
        return found

    @cached_property
    def _strata(self) -> Ints:
        return strata_of(self.table.labels[self.val], self.head.bias.shape[1])

    def batches(self, rows: Ints) -> Iterator[Ints]:
        ordered = self.shards.in_stored_order(rows)
        return (ordered[at] for at in chunks(len(ordered), _BATCH))

    def observed(self, rows: Ints) -> Observed:
        columns = {name: values[rows] for name, values in self.table.columns.items()}
        features, *others = (shards.read("vector", rows) for shards in (self.shards, *self.surrogates))
        return Observed(features, by_name(self.shards.read("properties", rows)), columns, tuple(others))

    def examples(self, rows: Ints) -> Examples:
        """The one way by which labels reach a method."""
        if self.table.is_test[rows].any():
            raise AssertionError("test labels are only for the report")
        observed, labels = self.observed(rows), self.table.labels[rows]
        logits = self.head.logits(observed.features)
        errors = logits.argmax(axis=1) != labels
        return Examples(
            labels, margins(logits, labels), errors, self.table.groups_of(rows), observed, self._strata[labels]
        )


@dataclass(frozen=True)
class StoredHalf:
    """A `Half` that is read from the shards."""

    extracted: Extracted
    rows: Ints
    seed: int

    @property
    def labels(self) -> list[int]:
        return [int(label) for label in np.unique(self.extracted.table.labels[self.rows])]

    def of(self, label: int | None) -> Examples:
        return self.extracted.examples(self.rows_of(label))

    def rows_of(self, label: int | None) -> Ints:
        labels = self.extracted.table.labels[self.rows]
        at = (
            uniform_sample(labels, _MOST_POOLED, np.random.default_rng(self.seed)) if label is None else labels == label
        )
        return self.rows[at]
