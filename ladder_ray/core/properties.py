"""Image properties that are measured from the pixels, because an encoder recognises them badly."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Floats, chunks, unit

SIDE = 128  # larger images are reduced to this many pixels a side, which bounds the cost of measuring
COARSE, TILES = 32, 6  # pixels a side, of the image's colours and of its layout
_BYTES_AT_ONCE = 3 * SIDE**2  # of small images, so that the work on them stays in the processor's cache
_BLOCK, _FINEST_BLOCK = 8, 2.5  # pixels a side of a JPEG's block, and how small one may become and still be seen
_AS_FAR = 2 / 3  # of the centre's move, from which the edge moves about as far
_FEWEST_BLOCKS = 6  # a side. With fewer, the subject's own lines may fall on the grid


class Wording(NamedTuple):
    low: str
    high: str


# Comparatives, since a slice is set against the rest of its class: the brighter X-rays may all be dark.
PROPERTIES = {
    "sharpness": Wording("with less fine detail", "with more fine detail"),
    "brightness": Wording("that are darker", "that are brighter"),
    "contrast": Wording("with lower contrast", "with higher contrast"),
    "colourfulness": Wording("with less colour", "with more colour"),
    "size": Wording("with fewer pixels", "with more pixels"),
    "shape": Wording("that are narrower for their height", "that are wider for their height"),
    "warmth": Wording("with a cooler, bluer cast", "with a warmer, yellower cast"),
    "tint": Wording("with a pinker cast", "with a greener cast"),
    "noise": Wording("with less grain", "with more grain"),
    "blockiness": Wording("with fewer JPEG blocks", "with more JPEG blocks"),
    "coverage": Wording("where less of the picture stands out", "where more of the picture stands out"),
    "tilt": Wording("whose lines are more level", "whose lines are more tilted"),
}
STOPS = {"warmth": (0.5, 0, -0.5), "tint": (-1 / 3, 2 / 3, -1 / 3)}  # of red, green and blue, for one stop of each
WHITE_BALANCE = tuple(STOPS)

# What `measure` gives, with the mean red, green and blue of the centre and the edge. Stored scorers go by these places.
COLUMNS = (
    *("sharpness", "brightness", "contrast", "colourfulness", "size", "shape"),
    *("centre", "centre", "centre", "edge", "edge", "edge"),
    *("warmth", "tint", "noise", "blockiness", "coverage", "tilt"),
)
MEASURES = len(COLUMNS)


class Reduced(NamedTuple):
    """All that is measured of an image, or of a batch whose `small` images have one shape.

    The first three are (..., 3, height, width) bytes, averaged over boxes. They are NumPy's arrays or PyTorch's.
    """

    small: Any  # at most `SIDE` a side
    coarse: Any  # `COARSE` a side
    tiles: Any  # `TILES` a side
    size: Any  # (..., 2): the image's own width and height

    @classmethod
    def of(cls, image: Image.Image) -> "Reduced":
        first = image.resize((min(image.width, SIDE), min(image.height, SIDE)), Image.Resampling.BOX).convert("RGB")
        scales = (first, *(first.resize((side, side), Image.Resampling.BOX) for side in (COARSE, TILES)))
        small, coarse, tiles = (np.asarray(one).transpose(2, 0, 1).copy() for one in scales)
        return cls(small, coarse, tiles, image.size)


def measure(image: Image.Image) -> Floats:
    """-> (MEASURES,)"""
    return np.asarray(measure_all([Reduced.of(image)])[0])


def measure_all(images: Sequence[Reduced]) -> Floats:
    """-> (n, MEASURES)"""
    found = np.zeros((len(images), MEASURES), np.float32)
    for shape, rows in by_shape([image.small for image in images]).items():
        for at in chunks(len(rows), _BYTES_AT_ONCE // math.prod(shape)):
            batch = map(np.stack, zip(*(images[row] for row in rows[at]), strict=True))
            found[rows[at]] = measure_batch(Reduced(*batch))
    return found


def by_shape(arrays: Sequence[Any]) -> dict[tuple[int, ...], list[int]]:
    places = defaultdict(list)
    for at, array in enumerate(arrays):
        places[tuple(array.shape)].append(at)
    return places


def measure_batch(images: Reduced, xp: Any = np) -> Any:
    """`xp` is the library of the arrays, so that a GPU measures as a CPU does. -> (n, MEASURES)"""
    small, coarse, tiles = (xp.asarray(scale, dtype=xp.float32) / 255 for scale in images[:3])
    (width, height), (red, green, blue) = images.size.T, xp.swapaxes(small, 0, 1)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    edged = xp.concatenate([grey[:, :1], grey, grey[:, -1:]], axis=1)
    edged = xp.concatenate([edged[:, :, :1], edged, edged[:, :, -1:]], axis=2)
    laplacian = edged[:, :-2, 1:-1] + edged[:, 2:, 1:-1] + edged[:, 1:-1, :-2] + edged[:, 1:-1, 2:] - 4 * grey
    rg, yb = red - green, (red + green) / 2 - blue
    edge = xp.concatenate([tiles[:, :, 0], tiles[:, :, -1], tiles[:, :, 1:-1, 0], tiles[:, :, 1:-1, -1]], axis=2)
    mean, spread = partial(xp.mean, axis=(-2, -1)), partial(xp.std, axis=(-2, -1), correction=0)
    contrast, light = spread(grey), mean(xp.square(coarse * xp.square(coarse))) ** (1 / 6)
    columns = [
        spread(laplacian) / (contrast + 1e-3),  # relative to contrast, so that dim is not taken for blurred
        mean(grey),
        contrast,
        xp.hypot(spread(rg), spread(yb)) + 0.3 * xp.hypot(mean(rg), mean(yb)),  # Hasler and Suesstrunk, 2003
        xp.sqrt(width * height),
        width / height,
        *mean(tiles[:, :, 2:4, 2:4]).T,
        *edge.mean(axis=2).T,
        *stops_of(light.T, xp),  # bright pixels count most (Finlayson and Trezzi, 2004)
        _noise(edged, xp),
        (_blockiness(grey, height, xp) + _blockiness(grey.mT, width, xp)) / 2,
        _coverage(coarse, _middle(edge, xp)),
        abs(tilt(edged, xp)),
    ]
    return xp.stack(columns, axis=1)


def stops_of(colours: Floats, xp: Any = np) -> tuple[Floats, Floats]:
    """Red over blue, and green over both, in stops. (3, ...) -> 2 x (...)"""
    red, green, blue = xp.log2(abs(colours) + 1e-2)
    return red - blue, green - (red + blue) / 2


def _ascending(values: Any, xp: Any) -> Any:
    """Along the last axis."""
    return np.sort(values) if xp is np else xp.sort(values).values


def _middle(values: Any, xp: Any) -> Any:
    """The median of an even number along the last axis."""
    half = values.shape[-1] // 2
    return _ascending(values, xp)[..., half - 1 : half + 1].mean(axis=-1)


def _noise(grey: Any, xp: Any) -> Any:
    """Its standard deviation in grey levels (Immerkaer, 1996), from the flatter half of the image."""
    residuals = abs(xp.diff(xp.diff(grey, 2, 1), 2, 2)).reshape(len(grey), -1)
    flatter = _ascending(residuals, xp)[:, : (residuals.shape[1] + 1) // 2]
    return 255 / 6 * flatter.mean(axis=1) / 0.325  # that mean, for a unit Gaussian


def _blockiness(grey: Any, rows: Any, xp: Any) -> Any:
    """How much the steps between rows gather at the borders of JPEG's blocks. Each image had so many `rows`."""
    period, steps = _BLOCK * grey.shape[1] / rows, abs(xp.diff(grey, 1, 1)).mean(axis=2)
    count, total = steps.shape[1], steps.sum(axis=1)
    wave = xp.cos(2 * np.pi * xp.arange(1, count + 1, device=grey.device) / period[:, None])
    gathered = ((steps - total[:, None] / max(count, 1)) * wave).sum(axis=1) / (total + 1e-3)
    return xp.where((period >= _FINEST_BLOCK) & (count >= _FEWEST_BLOCKS * period), gathered, 0)


def _coverage(colours: Any, background: Any) -> Any:
    """The share of the picture that differs from the background, as a participation ratio."""
    distances = ((colours - background[:, :, None, None]) ** 2).sum(axis=1)
    return distances.mean(axis=(1, 2)) ** 2 / ((distances**2).mean(axis=(1, 2)) + 1e-9)


def tilt(grey: Any, xp: Any = np) -> Any:
    """By how many degrees the strongest lines are turned clockwise from level or upright, from -45 to 45.

    (..., height, width) -> (...)
    """
    rows, columns = grey[..., 2:, :] - grey[..., :-2, :], grey[..., 2:] - grey[..., :-2]
    down = 3 * (rows[..., :-2] + rows[..., 2:]) + 10 * rows[..., 1:-1]  # Scharr's filter, which favours no direction
    across = 3 * (columns[..., :-2, :] + columns[..., 2:, :]) + 10 * columns[..., 1:-1, :]
    cosines, sines = across**2 - down**2, 2 * across * down  # of twice the angle
    total = partial(xp.sum, axis=(-2, -1))
    return xp.rad2deg(xp.arctan2(2 * total(sines * cosines), total(cosines**2 - sines**2))) / 4


def by_name(measured: Floats) -> Mapping[str, Floats]:
    """Split (n, MEASURES) into each property's (n,) and the (n, 3) colours. One that was not taken is left out."""
    starts = {name: COLUMNS.index(name) for name in COLUMNS}
    named = {name: measured[:, at] if name in PROPERTIES else measured[:, at : at + 3] for name, at in starts.items()}
    return {name: values for name, values in named.items() if not np.isnan(values).any()}


def properties_in(named: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: named[name] for name in PROPERTIES if name in named}


def as_a_cast(named: Mapping[str, Floats], direction: Floats) -> float:
    """How far a direction of white balance is the light's, from 0 to 1.

    A cast moves the edge with it, and about as far as it moves the centre. A subject's colour does not.
    """
    whole = direction @ np.stack([named[name] for name in WHITE_BALANCE])
    centre, edge = (direction @ np.stack(stops_of(named[region].T)) for region in ("centre", "edge"))
    along = unit(whole - whole.mean())
    reach = abs(along @ edge) / max(_AS_FAR * abs(along @ centre), 1e-9)
    return max(float(along @ unit(edge - edge.mean())), 0) * min(float(reach), 1)
