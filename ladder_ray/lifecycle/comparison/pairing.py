"""The images on which two runs are compared: those that they share or, if they share few, each one's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.run.kept import KeptSlice

_SHARED = 0.5  # of the smaller run's images, from which the others are left out for the sake of a paired test
_SAME_LABELS = 0.8  # where only ids can pair rows, they are the same images if their labels agree at this kappa
_SAME_CLASS = 0.8  # two names are one class's if each has this share of the other's images


@dataclass(frozen=True)
class Pairing:
    """A row is an image. If the runs are not paired, it has a row of only one of them."""

    runs: tuple[FinishedRun, FinishedRun]
    rows: Ints  # (2, n): each image's row in each run, or -1
    paired: bool
    renamed: Mapping[str, str] = field(default_factory=dict)  # B's name for each class that A calls otherwise

    @classmethod
    def of(cls, a: FinishedRun, b: FinishedRun) -> Self:
        common = set(map(class_key, a.classes)) & set(map(class_key, b.classes))
        labels = [_folded(run, "label") for run in (a, b)]
        own = [np.flatnonzero(pd.Series(names).isin(common)) for names in labels]
        if not all(map(len, own)):
            raise InputError(
                f"The runs have no class in common. {a.folder.root} has {some(a.classes)}, "
                f"and {b.folder.root} has {some(b.classes)}."
            )
        by_content = a.has_images and b.has_images
        keys = [pd.Index(run.table.fingerprints[:] if by_content else run.table.ids[:]) for run in (a, b)]
        distinct = [np.flatnonzero(~key.duplicated()) for key in keys]
        twins = keys[0][distinct[0]].get_indexer(keys[1][distinct[1]])
        shared = np.stack([distinct[0][twins[twins >= 0]], distinct[1][twins >= 0]])
        renamed = _renamed(a.predictions.label.iloc[shared[0]], b.predictions.label.iloc[shared[1]], common)
        names = pd.Series(_folded(a, "label", renamed)[shared[0]]), pd.Series(labels[1][shared[1]])
        known = common | set(map(class_key, renamed.values()))
        comparable = (names[0].isin(known) & names[1].isin(known)).to_numpy()
        own = [np.intersect1d(*rows) for rows in zip(own, distinct, strict=True)]
        if comparable.sum() >= max(1, _SHARED * min(map(len, own))) and (
            by_content or cohen_kappa_score(names[0][comparable], names[1][comparable]) >= _SAME_LABELS
        ):
            return cls((a, b), shared[:, comparable], True, renamed)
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
        answers = (self._in_names_of_b(side, "original")[rows] for side, rows in enumerate(self.rows))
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
        return int((self._in_names_of_b(0, "label")[self.rows[0]] != self._names).sum()) if self.paired else 0

    def unseen_by(self, side: int) -> Bools:
        """The images that had no part in finding that run's causes."""
        return np.asarray((self.rows[side] < 0) | self.runs[side].table.is_test[self.rows[side]])

    def uncompared_classes(self, side: int) -> list[str]:
        """That run's classes that have images, of which none can be set against the other run's."""
        compared = set.intersection(*(set(self._names[rows >= 0]) for rows in self.rows))
        renamed = {} if side else self.renamed
        present = self.runs[side].predictions.label.unique()
        return sorted(name for name in present if class_key(renamed.get(name, name)) not in compared)

    def for_b(self, kept: KeptSlice) -> KeptSlice:
        """With B's names for its classes."""
        renamed = {class_key(old): new for old, new in self.renamed.items()}
        classes = {renamed.get(class_key(name), name): side for name, side in kept.classes.items()}
        return kept.model_copy(update={"classes": classes})

    def _in_names_of_b(self, side: int, column: str) -> Texts:
        return _folded(self.runs[side], column, None if side else self.renamed)


def _renamed(before: pd.Series, after: pd.Series, common: set[str]) -> dict[str, str]:
    """The classes that only one run has, matched by their images. The labels are those of the shared images."""
    pairs = pd.DataFrame({"old": before.to_numpy(), "new": after.to_numpy()}).value_counts()
    sizes = before.value_counts(), after.value_counts()
    return {
        old: new
        for (old, new), count in pairs.items()
        if common.isdisjoint(map(class_key, (old, new))) and count >= _SAME_CLASS * max(sizes[0][old], sizes[1][new])
    }


def _folded(run: FinishedRun, column: str, renamed: Mapping[str, str] | None = None) -> Texts:
    codes, names = pd.factorize(run.predictions[column])
    return np.asarray(np.array([class_key((renamed or {}).get(name, name)) for name in names], object)[codes])
