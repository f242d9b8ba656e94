"""Whether one image is another, slightly cropped. Sketches propose the pairs, and aligned pixels decide."""

from functools import cache
from itertools import product

import numpy as np
import scipy
from PIL import Image

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.copies import CELLS, same_picture

# The crops whose sketches are looked up: the share of each side that is kept, and where across and down it lies.
_CROPS = (
    *product([0.9], (0, 0.5, 1), (0, 0.5, 1)),
    *((0.8, across, down) for across, down in ((0, 0), (0, 1), (0.5, 0.5), (1, 0), (1, 1))),
)
_LEAST_KEPT = 0.7  # of either side
_SIDES, _STEPS = (12, 24, 48, 96), 6  # at which the images are aligned, from coarse to fine
_LEAST_AGREEMENT = 0.9  # the correlation under which an alignment is given up
_MARGIN = 0.02  # is left out at each edge, where a crop has been resampled without its neighbours
_COMPARED_AT = 0.6  # of the smaller image's size, since both have been resampled on the way
_FEWEST_PIXELS = 24  # a side. With fewer, two small pictures of like things look the same


def cropped_sketches(sketches: Ints) -> Floats:
    """Estimate from each sketch those of some crops of its image. (n, width) -> (n, crops, width)"""
    cells = sketches.reshape(-1, CELLS, CELLS, 3).transpose(0, 3, 1, 2).astype(np.float32)
    crops = [_resampling(kept, down) @ cells @ _resampling(kept, across).T for kept, across, down in _CROPS]
    return np.stack(crops, axis=1).transpose(0, 1, 3, 4, 2).reshape(len(sketches), len(_CROPS), -1)


@cache
def _resampling(kept: float, place: float) -> Floats:
    centres = (np.arange(CELLS) + 0.5) / CELLS
    spline = scipy.interpolate.CubicSpline(centres, np.eye(CELLS), bc_type="natural")
    return np.asarray(spline((1 - kept) * place + kept * centres), np.float32)


def is_cropped(image: Image.Image, other: Image.Image) -> bool:
    """Whether the two show one picture where they overlap, and overlap in most of each."""
    if (box := _aligned(image, other)) is None:
        return False
    overlap = box.clip(0, 1) + _MARGIN * np.array([[1], [-1]])
    boxes = (overlap, (overlap - box[0]) / (box[1] - box[0]))
    if min((part[1] - part[0]).min() for part in boxes) < _LEAST_KEPT:
        return False
    in_pixels = [part.clip(0, 1) * side.size for part, side in zip(boxes, (image, other), strict=True)]
    size = np.min([part[1] - part[0] for part in in_pixels], axis=0)
    width, height = np.ceil(np.maximum(_COMPARED_AT * size, np.minimum(size, _FEWEST_PIXELS))).astype(int)
    first, second = (
        side.resize((width, height), Image.Resampling.LANCZOS, tuple(part.ravel()))
        for part, side in zip(in_pixels, (image, other), strict=True)
    )
    return same_picture(first, second)


def _aligned(image: Image.Image, other: Image.Image) -> Floats | None:
    """Where `other` lies in `image`, by Lucas and Kanade's method. -> [[left, top], [right, bottom]], as shares"""
    box = np.array([[0.03, 0.03], [0.97, 0.97]])
    for side in (side for side in _SIDES if side <= max(min(*image.size, *other.size) * 2, _SIDES[0])):
        whole, part = (
            np.asarray(one.convert("L").resize((side, side), Image.Resampling.BICUBIC), float) for one in (image, other)
        )
        centres, slopes = (np.arange(side) + 0.5) / side, np.gradient(part)
        down, across = np.meshgrid(centres, centres, indexing="ij")
        # How the part changes as each of its four edges moves.
        changes = np.stack(
            [slopes[1] * (1 - across), slopes[0] * (1 - down), slopes[1] * across, slopes[0] * down], axis=-1
        )
        for _ in range(_STEPS):
            places = (box[0] + np.stack([across, down], axis=-1) * (box[1] - box[0])) * side - 0.5
            inside = ((places > 0.5) & (places < side - 1.5)).all(axis=-1)
            seen = scipy.ndimage.map_coordinates(whole, places[inside].T[::-1], order=1)
            if inside.mean() < _LEAST_KEPT**2 / 2 or not (seen.std() and part[inside].std()):
                return None
            step = np.linalg.lstsq(changes[inside], part[inside] - seen)[0].reshape(2, 2)
            box += step * (box[1] - box[0]) / side
        if np.corrcoef(seen, part[inside])[0, 1] < _LEAST_AGREEMENT:
            return None
    return box if (box[1] > box[0]).all() else None
