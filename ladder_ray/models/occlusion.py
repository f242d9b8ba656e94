"""Where a classifier looks, by hiding one part of the image at a time (Zeiler and Fergus, 2014).

It needs no gradient, so it works alike for any network.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.heads import margins
from ladder_ray.models.preprocessing import Pixels

_CELLS, _WINDOW = 8, 2  # along a side of the image, and of the square that hides it


def occlusion_map(pixels: Pixels, logits_of: Callable[[Pixels], Floats]) -> Floats:
    """How far the margin of the answer falls when each cell is hidden. (channels, height, width) -> (cells, cells)"""
    down, across = (np.arange(side) * _CELLS // side for side in pixels.shape[1:])
    along = np.array([(np.arange(_CELLS) - start) // _WINDOW == 0 for start in range(_CELLS - _WINDOW + 1)])
    windows = np.array([np.outer(rows, columns) for rows, columns in product(along, along)])
    filling = pixels.mean(axis=(1, 2), keepdims=True).astype(np.uint8)
    logits = logits_of(np.stack([pixels, *(np.where(one[down][:, across], filling, pixels) for one in windows)]))
    own = margins(logits, np.full(len(logits), logits[0].argmax()))
    return np.asarray(np.tensordot(own[0] - own[1:], windows, 1) / windows.sum(axis=0))
