"""The images on which two runs are compared: those that they share or, if they share few, each one's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import cohen_kappa_score

from ladder_ray.core.arrays import Bools, Ints, Texts
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.splits import connected
from ladder_ray.data.cells import class_key
from ladder_ray.engine.finished_run import FinishedRun

_SHARED = 0.5  # of the smaller run's images, from which the others are left out for the sake of a paired test
_SAME_LABELS = 0.8  # where only ids can pair rows, they are the same images if their labels agree at this kappa


@dataclass(frozen=True)
class Pairing:
    """A row is an image. If the runs are not paired, it has a row of only one of them."""

    runs: tuple[FinishedRun, FinishedRun]
    rows: Ints  # (2, n): each image's row in each run, or -1
    paired: bool

    @classmethod
    def of(cls, a: FinishedRun, b: FinishedRun) -> Self:
        common = set(map(class_key, a.classes)) & set(map(class_key, b.classes))
        labels = [_folded(run, "label") for run in (a, b)]
        own = [np.flatnonzero(pd.Series(one).isin(common)) for one in labels]
        if not all(map(len, own)):
            raise InputError(
                f"The runs have no class in common. {a.folder.root} has {some(a.classes)}, "
                f"and {b.folder.root} has {some(b.classes)}."
            )
        by_content = a.has_images and b.has_images
        keys = [run.table.fingerprints if by_content else run.table.ids for run in (a, b)]
        own = [rows[~pd.Index(key[rows]).duplicated()] for rows, key in zip(own, keys, strict=True)]
        twins = pd.Index(keys[0][own[0]]).get_indexer(keys[1][own[1]])
        shared = np.stack([own[0][twins[twins >= 0]], own[1][twins >= 0]])
        if shared.shape[1] >= _SHARED * min(map(len, own)) and (
            by_content or cohen_kappa_score(labels[0][shared[0]], labels[1][shared[1]]) >= _SAME_LABELS
        ):
            return cls((a, b), shared, True)
        absent = [np.full(len(rows), -1) for rows in own]
        return cls((a, b), np.stack([np.append(own[0], absent[1]), np.append(absent[0], own[1])]), False)

    def __len__(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def is_b(self) -> Bools:
        """Which images are read from the second run. Where they are paired, all are, and so are their labels."""
        return np.asarray(self.rows[1] >= 0)

    def gathered(self, wanted: Ints, read: Callable[[FinishedRun, Ints], NDArray[Any]]) -> NDArray[Any]:
        """Read something for some of the images, each from its own run. `wanted` must be in rising order."""
        sides = (self.rows[0, wanted[~self.is_b[wanted]]], self.rows[1, wanted[self.is_b[wanted]]])
        return np.concatenate([read(run, rows) for run, rows in zip(self.runs, sides, strict=True) if len(rows)])

    @cached_property
    def _names(self) -> Texts:
        return self.gathered(np.arange(len(self)), lambda run, rows: _folded(run, "label")[rows])

    @cached_property
    def labels(self) -> Ints:
        """Among the second run's classes."""
        places = {class_key(name): at for at, name in enumerate(self.runs[1].classes)}
        return np.array([places[name] for name in self._names])

    @cached_property
    def right(self) -> Bools:
        """(2, n), and false where the run lacks the image"""
        answers = (_folded(run, "original")[rows] for run, rows in zip(self.runs, self.rows, strict=True))
        return np.asarray(np.stack([one == self._names for one in answers]) & (self.rows >= 0))

    @cached_property
    def groups(self) -> Ints:
        """Images that either run keeps together count as one."""

        def own(run: FinishedRun, rows: Ints) -> Ints:
            alone = np.arange(len(rows))
            return alone if run.table.groups is None else np.where(rows < 0, alone, len(rows) + run.table.groups[rows])

        return connected(*map(own, self.runs, self.rows))

    @property
    def relabelled(self) -> int:
        return int((_folded(self.runs[0], "label")[self.rows[0]] != self._names).sum()) if self.paired else 0

    def unseen_by(self, side: int) -> Bools:
        """The images that had no part in finding that run's causes."""
        return np.asarray((self.rows[side] < 0) | self.runs[side].table.is_test[self.rows[side]])


def _folded(run: FinishedRun, column: str) -> Texts:
    codes, names = pd.factorize(run.predictions[column])
    return np.asarray(np.array([*map(class_key, names)], object)[codes])
