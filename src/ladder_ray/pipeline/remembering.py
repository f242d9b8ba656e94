"""Cuts and samples are drawn by class, so one corrected label would reshuffle them all. A run keeps its first draw."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.location import Location
from ladder_ray.data.table import Table
from ladder_ray.store.stages import Stage

_MOST_CORRECTED = 0.2  # with more labels changed, a draw by the old ones is no longer even


@dataclass(frozen=True)
class _Drawn:
    labels: Ints
    lots: Ints


def remembered(stages: Location, table: Table, rows: Ints, key: object, draw: Callable[[], Ints]) -> Ints:
    """What `draw` gives each of `rows`, or gave the same images before."""
    order = np.argsort(table.fingerprints[rows], kind="stable")
    labels, groups = table.labels[rows[order]], table.groups_of(rows[order])
    stage = Stage(stages, "draw", _Drawn, table.fingerprints[rows[order]], groups, key)
    known = stage.load()
    if known is None or (known.labels != labels).mean() > _MOST_CORRECTED:
        known = stage.commit(_Drawn(labels, draw()[order]))
    return known.lots[np.argsort(order)]
