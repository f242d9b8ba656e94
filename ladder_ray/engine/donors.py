"""Reading the few images that an edit pastes from, or is measured on."""

import math
from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.location import concurrently
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.models.preprocessing import Preprocessing

_BYTES = 16 * 2**20  # of all the donors together, which every worker is sent
_FEWEST, _MOST = 4, 32  # of each side, in the class that is given away and in the others


def read_donors(
    table: Table, rows: Ints, members: Bools, labels: Sequence[int], preprocessing: Preprocessing, most: int = _MOST
) -> Donors:
    """`rows` are in order of preference, and `members` says which of them have the attribute."""
    kinds = np.isin(table.labels[rows], labels)
    count = np.clip(_BYTES // (4 * math.prod(preprocessing.input_size)), _FEWEST, most)
    at = np.concatenate([np.flatnonzero(2 * members + kinds == cell)[:count] for cell in range(4)])
    return Donors(read_pixels(table, rows[at], preprocessing), members[at].astype(int), kinds[at].astype(int))


def read_pixels(table: Table, rows: Ints, preprocessing: Preprocessing) -> Ints:
    """As the classifier is given them. -> (n, channels, height, width) bytes"""
    crop = preprocessing.cropper()
    return np.stack(concurrently(lambda row: crop(table.image(row)), rows))
