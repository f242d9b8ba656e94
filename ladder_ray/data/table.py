"""The labelled images of an audit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.images import read_image
from ladder_ray.data.listing import Archive, LeftOut
from ladder_ray.data.strings import Strings

_TEXTS = ("ids", "paths", "fingerprints")
_BY_ROW = ("labels", "is_test", "groups", "rows", "ranks", "copies", "outputs")
# Why rows were left out as not held out:
IN_TRAIN = "They are copies of train images"
LEARNT = "The model's own record says that it learnt from them"
IN_VAL = "They are test images that are copies of val images"
CONFLICT = " with another label"  # ends either reason, where one of the two labels must be wrong


@dataclass(frozen=True, kw_only=True)
class Table:
    """Rows to learn from, and some, `is_test`, only to measure on. A row's place in it is its key."""

    root: Location
    fingerprints: Strings  # hashes of the images' content, which are empty until that has been read
    labels: Ints
    is_test: Bools
    groups: Ints | None  # a number that the images of one patient, say, share
    columns: Mapping[str, Floats | Texts]
    ids: Strings
    paths: Strings  # relative to root
    group_names: Strings  # by the numbers in `groups`
    rows: Ints  # each one's place in DATA
    ranks: Ints  # each one's place in the run's tables, which are in the order of the paths
    archives: Sequence[Archive] = ()  # if any, they hold the images, which have no path until unpacked
    left_out: tuple[LeftOut, ...] = ()
    decoding: Decoding = USUAL_DECODING
    label_names: Sequence[str] = ()  # of the indices in the column of labels, if the table's format records them
    notes: tuple[str, ...] = ()  # warnings of how its files were read
    copies: Ints | None = None  # once known: a number that the copies of one image share
    # For a multi-label model, each output's labels, (n, outputs). `labels` are then only strata to split and sample by.
    outputs: Ints | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def groups_of(self, rows: Ints) -> Ints | None:
        """None where every image of their split is a group by itself, since exact tests then apply."""
        if self.groups is None or not np.isin(self.is_test[rows], self._grouped_splits).any():
            return None
        return self.groups[rows]

    @cached_property
    def _grouped_splits(self) -> list[bool]:
        """By `is_test`."""
        assert self.groups is not None
        sides = {side: self.groups[self.is_test == side] for side in (False, True)}
        return [side for side, groups in sides.items() if len(np.unique(groups)) < len(groups)]

    def take(self, rows: Ints) -> Self:
        changes = {name: values[rows] for name, values in vars(self).items() if name in _BY_ROW and values is not None}
        changes |= {name: getattr(self, name).take(rows) for name in _TEXTS}
        return replace(self, **changes, columns={name: values[rows] for name, values in self.columns.items()})

    def without(self, dropped: Bools, why: str) -> Self:
        """With these rows left out, and listed."""
        if not dropped.any():
            return self
        listed = (LeftOut(one, why) for one in self.ids[dropped])
        return replace(self.take(np.flatnonzero(~dropped)), left_out=(*self.left_out, *listed))

    def without_seen(self, seen: Collection[str], why: str, conflicting: Collection[str] = ()) -> Self:
        """Leave out the images with these fingerprints, which the classifier has learnt from, and their copies.

        It learnt the images whose ids are `conflicting` under another label.
        """
        dropped = self.fingerprints.isin(seen)
        if self.copies is not None:
            dropped = np.isin(self.copies, self.copies[dropped])
        if dropped[~self.is_test].all():
            others = " To audit it on the test images, set data.val=test." * bool((~dropped).any())
            raise InputError(f"None of the {(~self.is_test).sum():,} val images is held out. {why}.{others}")
        conflicts = self.ids.isin(conflicting)
        return self.without_copies(dropped, conflicts, why)

    def without_copies(self, dropped: Bools, conflicts: Bools, why: str) -> Self:
        conflicts = conflicts & dropped
        return self.without(conflicts, why + CONFLICT).without(dropped[~conflicts], why)

    @property
    def task_labels(self) -> Ints:
        """(n, tasks), and negative where an image has no label for a task"""
        return self.labels[:, None] if self.outputs is None else self.outputs

    def labels_differ(self, rows: Ints, others: Ints) -> Bools:
        """Whether each row's label contradicts the other's, in any task that both have a label for."""
        first, second = self.task_labels[rows], self.task_labels[others]
        return np.asarray(((first != second) & (first >= 0) & (second >= 0)).any(axis=1))

    @property
    def val_labels(self) -> list[Ints]:
        """For each task, the labels that val has."""
        return [labels[labels >= 0] for labels in self.task_labels[~self.is_test].T]

    def image(self, row: int) -> Image.Image:
        """As the classifier gets it, which is RGBX if that takes four channels."""
        return read_image(self.root / self.paths[row], decoding=self.decoding)

    @property
    def sample_file(self) -> dict[str, Location]:
        """For `Cluster.require`: an image that a worker must be able to see."""
        return {f"the data {self.root}": self.root / self.paths[0]} if self.paths[0] else {}

    def check_unreadable(self, unreadable: Mapping[int, str], limit: float) -> None:
        """Refuse to skip more than a share `limit` of the images, or all that there are to learn from."""
        if len(unreadable) > limit * len(self) or all(row in unreadable for row in np.flatnonzero(~self.is_test)):
            listed = some([f"{self.ids[row]} ({why})" for row, why in unreadable.items()], 5)
            raise InputError(
                f"{len(unreadable):,} of {len(self):,} images cannot be read, which is too many to skip: {listed}. "
                "Mend them, or raise data.max_unreadable."
            )
