"""The labelled images of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.listing import Pack


@dataclass(frozen=True)
class Table:
    """Rows in the order of their paths: some to learn from, and some, `is_test`, only to measure on."""

    root: Location
    ids: Texts
    paths: Texts  # relative to root
    fingerprints: Texts  # they change when an image does, and not when its label does
    labels: Ints
    is_test: Bools
    groups: Ints | None  # places in `group_names`
    group_names: Texts
    columns: Mapping[str, Floats | Texts]
    rows: Ints  # each one's place in DATA
    packs: Sequence[Pack] = ()  # if any, they hold the images, which have no path or fingerprint until unpacked

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def witness(self) -> dict[str, Location]:
        """For `Cluster.require`: an image that a worker must be able to see."""
        return {f"the data {self.root}": self.root / self.paths[0]} if self.paths[0] else {}

    def groups_of(self, rows: Ints) -> Ints | None:
        return None if self.groups is None else self.groups[rows]

    def check_unreadable(self, unreadable: Mapping[int, str], limit: float) -> None:
        """Refuse to skip more than a share `limit` of the images, or all that there are to learn from."""
        if len(unreadable) > limit * len(self) or all(row in unreadable for row in np.flatnonzero(~self.is_test)):
            listed = some([f"{self.ids[row]} ({why})" for row, why in unreadable.items()], 5)
            raise InputError(
                f"{len(unreadable):,} of {len(self):,} images cannot be read, which is too many to skip: {listed}. "
                "Mend them, or raise data.max_unreadable."
            )
