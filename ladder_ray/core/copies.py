"""Whether two images are one picture, though one was resized or saved again.

A tiny sketch of each image proposes pairs, and the pixels decide. A perceptual hash alone would not do: digits, fundus
photos and small subjects on one backdrop share their hashes with other images.
"""

import numpy as np
import scipy
from PIL import Image

from ladder_ray.core.arrays import Bools, Floats, Ints

SIDE = 128  # larger images are compared at this size
CELLS = 8  # along a side of a sketch
SKETCH_WIDTH = 3 * CELLS**2
_AXES = 12  # of the sketches' principal axes are searched, since a k-d tree is slow with many more
_FITTED = 10_000  # sketches, from which the axes are computed
_NEIGHBOURS = 3
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# What compression and resampling do to an image, in levels of 255. benchmarks/copies.py measures both kinds of error.
_SKETCH_ERROR = 6.0  # as a root mean square
_GUESS_ERROR = 20.0  # the same, where a crop is only guessed at
_USUAL_SKETCH_ERROR = 1.0
_DETAIL_SHARE = 0.1  # of the image's detail
_ROUNDING = 0.01  # flat images have no detail to agree in
_SHADING_ERROR, _SHADING_SHARE = 1.0, 0.2  # in a smooth image: at most so many levels, and this share of its contrast
_GREY_ERROR, _COLOUR_ERROR = (3.0, 0.07), (7.0, 0.18)  # at any one place: levels, and a share of the contrast there
_GRAIN_APART = 0.4  # the most of their grain that copies do not share
_FAINT_GRAIN = 0.3  # a variance, under which grain may be rounding
_BLOCK = 13  # pixels, over which an edge's ringing spreads


def sketch(image: Image.Image) -> Ints:
    """The mean colours of a coarse grid. -> (SKETCH_WIDTH,) bytes"""
    return np.asarray(image.resize((CELLS, CELLS), Image.Resampling.BILINEAR).convert("RGB")).ravel()


class SketchIndex:
    """Finds the nearest of some sketches, in about log n steps each."""

    def __init__(self, sketches: Ints) -> None:
        """(n, SKETCH_WIDTH). Of equal sketches only the first is ever found, since ties make a tree slow."""
        distinct = np.unique(np.ascontiguousarray(sketches).view(f"V{SKETCH_WIDTH}").ravel(), return_index=True)[1]
        self._rows, self._sketches = distinct, sketches[distinct]
        sample = self._sketches[:: 1 + len(distinct) // _FITTED].astype(np.float32)
        sample -= sample.mean(axis=0)
        self._axes = np.linalg.eigh(sample.T @ sample)[1][:, -_AXES:]
        self._tree = scipy.spatial.KDTree(self._projected(self._sketches))

    def pairs(self, sketches: Ints) -> Ints:
        """Each of these sketches' places, with the places of those in the index that may be copies. -> (pairs, 2)"""
        radius = _SKETCH_ERROR * np.sqrt(SKETCH_WIDTH)
        found = self._tree.query(self._projected(sketches), 4 * _NEIGHBOURS, distance_upper_bound=radius)[1]
        places, ranks = np.nonzero(found < len(self._rows))
        near = found[places, ranks]
        distances = np.full(found.shape, np.inf)
        distances[places, ranks] = np.linalg.norm(sketches[places] - self._sketches[near].astype(np.float32), axis=1)
        order = np.argsort(distances, axis=1, kind="stable")[:, :_NEIGHBOURS]
        places, ranks = np.nonzero(np.take_along_axis(distances, order, 1) <= radius)
        return np.column_stack([places, self._rows[found[places, order[places, ranks]]]])

    def nearest_others(self, guesses: Floats, own: Ints) -> Ints:
        """For images with several guesses at a sketch, the few in the index that come nearest, other than their `own`.

        (n, guesses, SKETCH_WIDTH), (n, SKETCH_WIDTH) -> (pairs, 2), as from `pairs`
        """
        radius = _GUESS_ERROR * np.sqrt(SKETCH_WIDTH)
        found = self._tree.query(self._projected(guesses), _NEIGHBOURS, eps=1, distance_upper_bound=radius)[1]
        pairs = []
        for place, near in enumerate(found):
            near = np.unique(near[near < len(self._rows)])
            near = near[(self._sketches[near] != own[place]).any(axis=1)]
            distances = scipy.spatial.distance.cdist(self._sketches[near], guesses[place]).min(axis=1)
            best = np.argsort(distances, kind="stable")[: _NEIGHBOURS - 1]
            pairs += [(place, row) for row in self._rows[near[best[distances[best] <= radius]]]]
        return np.array(pairs, int).reshape(-1, 2)

    def _projected(self, sketches: Ints | Floats) -> Floats:
        return np.asarray(sketches @ self._axes)


def nearly_equal(sketches: Ints, others: Ints) -> Bools:
    """The best guess at copies where the pixels cannot be had. 2 x (n, SKETCH_WIDTH) -> (n,)"""
    return np.asarray(np.mean((sketches - others.astype(np.float32)) ** 2, axis=1) <= _USUAL_SKETCH_ERROR**2)


def same_picture(image: Image.Image, other: Image.Image) -> bool:
    """Whether two images of one mode differ only as compression and resampling make them."""
    size = (min(image.width, other.width, SIDE), min(image.height, other.height, SIDE))
    first, second = (np.asarray(side.resize(size, Image.Resampling.LANCZOS), np.float32) for side in (image, other))
    if np.array_equal(first, second):
        return True
    (grey, colour), (grey_change, colour_change) = _planes((first + second) / 2), _planes(first - second)
    smoothed = _blurred(grey_change, 1)
    shading_error = min(_SHADING_SHARE * float(grey.std(axis=(0, 1)).max()), _SHADING_ERROR)
    if not (_detail(grey_change) < _DETAIL_SHARE * _detail(grey) - _ROUNDING or _rms(smoothed) < shading_error):
        return False
    if _grain_apart(_planes(first)[0], _planes(second)[0]) > _GRAIN_APART:
        return False
    return _is_noise(smoothed, grey, *_GREY_ERROR) and _is_noise(_blurred(colour_change, 2), colour, *_COLOUR_ERROR)


def _planes(pixels: Floats) -> tuple[Floats, Floats]:
    """The grey with any fourth band, and the colour, which JPEG keeps at half the size. -> 2 x (height, width, any)"""
    grey = pixels[..., :3] @ _LUMA[:, None]
    return np.concatenate([grey, pixels[..., 3:]], axis=2), pixels[..., :3] - grey


def _blurred(planes: Floats, sigma: float) -> Floats:
    return np.asarray(scipy.ndimage.gaussian_filter(planes, sigma, axes=(0, 1)))


def _detail(planes: Floats) -> float:
    """The root mean square of a difference of Gaussians, which leaves out both the shading and the finest noise."""
    return _rms(_blurred(planes, 1) - _blurred(planes, 4))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _grain_apart(first: Floats, second: Floats) -> float:
    """The share of the weaker fine grain that the other image lacks, averaged over all places.

    Compression takes grain away from a copy. Two shots of one scene, or two drawings of one shape, each have their own.
    """
    shares = []
    for grain, other in zip(_grains(first), _grains(second), strict=True):
        weaker, shared = np.minimum(_blurred(grain**2, 1), _blurred(other**2, 1)), _blurred(grain * other, 1)
        shares.append(float(np.mean(np.maximum(weaker - shared, 0) / (weaker + _FAINT_GRAIN))))
    return max(shares)


def _grains(planes: Floats) -> tuple[Floats, Floats]:
    """All the fine detail, and the diagonal detail alone, to which a drawn shape's straight edges add nothing."""
    return planes - _blurred(planes, 1), np.diff(np.diff(planes, axis=0, prepend=0), axis=1, prepend=0) / 2


def _is_noise(change: Floats, planes: Floats, levels: float, share: float) -> bool:
    """Noise is small beside the contrast around it, and is spread over all the edges. Another subject stands out."""
    contrast = sum(scipy.ndimage.maximum_filter(side, _BLOCK, axes=(0, 1)) for side in (planes, -planes))
    errors = np.abs(change) / (levels + share * contrast)
    return bool(errors.max() <= min(1.2, 0.4 + 8 * np.average(errors, weights=contrast + 1e-3)))
