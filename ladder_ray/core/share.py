"""The rows that one worker of a fit holds, and how its results are joined with the other workers'."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.protocols import ProcessGroup, SingleProcess

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Share:
    """Every worker has the labels and other short columns of all n rows, but the vectors of its own rows alone."""

    process_group: ProcessGroup = field(default_factory=SingleProcess)
    rows: Ints | None = None  # in rising order, or None if it holds them all

    @classmethod
    def of(cls, order: Ints, process_group: ProcessGroup) -> "Share":
        """Each worker takes an equal stretch of the rows in this order, which is that in which they are stored."""
        return cls(process_group, np.sort(np.array_split(order, process_group.size)[process_group.rank]))

    def own(self, rows: Ints) -> Ints:
        """Those of `rows` that it holds."""
        return rows if self.rows is None else rows[np.isin(rows, self.rows)]

    def places(self, own: Ints) -> Ints:
        """Where some of its rows lie among its vectors."""
        return own if self.rows is None else np.searchsorted(self.rows, own)

    def sum(self, values: Floats) -> Floats:
        return self.process_group.all_reduce(values)

    def agreed(self, values: Floats) -> Floats:
        """The first worker's values. Workers that rounded differently might take different steps, and hang."""
        return self.sum(values if self.process_group.rank == 0 else np.zeros_like(values))

    def gather(self, work: Callable[[Ints], Floats], rows: Ints) -> Floats:
        """Apply `work` to batches of its own rows, and return every worker's results. (m,) -> (m, ...)"""
        held = np.flatnonzero(np.isin(rows, self.own(rows)))
        found = np.zeros((len(rows), *work(rows[:0]).shape[1:]))
        for batch in chunks(len(held), _ROWS_AT_ONCE):
            found[held[batch]] = work(rows[held[batch]])
        return self.sum(found)


WHOLE = Share()
