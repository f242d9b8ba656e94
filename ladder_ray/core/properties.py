"""Image properties that are measured from the pixels, because an encoder recognises them badly."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Floats, unit

SIDE = 128  # larger images are reduced to this many pixels a side, which bounds the cost of measuring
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


def measure(image: Image.Image, size: tuple[int, int] | None = None) -> Floats:
    """Measure an RGB image. `size` is its original size, if it has been reduced already. -> (MEASURES,)"""
    width, height = size or image.size
    small = image.resize((min(image.width, SIDE), min(image.height, SIDE)), Image.Resampling.BOX).convert("RGB")
    red, green, blue = _channels(small)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    edged = np.pad(grey, 1, mode="edge")
    laplacian = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * grey
    rg, yb = red - green, (red + green) / 2 - blue
    tiles = np.asarray(small.resize((6, 6), Image.Resampling.BOX), dtype=np.float32) / 255
    edge = np.concatenate([tiles[0], tiles[-1], tiles[1:-1, 0], tiles[1:-1, -1]])
    coarse = _channels(small.resize((32, 32), Image.Resampling.BOX)).reshape(3, -1)
    return np.array(
        [
            laplacian.std() / (grey.std() + 1e-3),  # relative to contrast, so that dim is not taken for blurred
            grey.mean(),
            grey.std(),
            np.hypot(rg.std(), yb.std()) + 0.3 * np.hypot(rg.mean(), yb.mean()),  # Hasler and Suesstrunk, 2003
            np.sqrt(width * height),
            width / height,
            *tiles[2:4, 2:4].mean(axis=(0, 1)),
            *edge.mean(axis=0),
            *stops_of(np.mean(coarse**6, axis=1) ** (1 / 6)),  # bright pixels count most (Finlayson and Trezzi, 2004)
            _noise(edged),
            (_blockiness(grey, height) + _blockiness(grey.T, width)) / 2,
            _coverage(coarse, np.median(edge, axis=0)),
            abs(tilt(edged)),
        ],
        dtype=np.float32,
    )


def _channels(image: Image.Image) -> Floats:
    return np.ascontiguousarray(np.moveaxis(np.asarray(image), 2, 0), np.float32) / 255


def stops_of(colours: Floats) -> tuple[Floats, Floats]:
    """Red over blue, and green over both, in stops. (3, ...) -> 2 x (...)"""
    red, green, blue = np.log2(np.abs(colours) + 1e-2)
    return red - blue, green - (red + blue) / 2


def _noise(grey: Floats) -> float:
    """Its standard deviation in grey levels (Immerkaer, 1996), from the flatter half of the image."""
    residuals = np.abs(np.diff(np.diff(grey, 2, axis=0), 2, axis=1)).ravel()
    half = (len(residuals) + 1) // 2
    return float(255 / 6 * np.partition(residuals, half - 1)[:half].mean() / 0.325)  # that mean, for a unit Gaussian


def _blockiness(grey: Floats, rows: int) -> float:
    """How much the steps between rows gather at the borders of JPEG's blocks. The image had so many `rows`."""
    period, steps = _BLOCK * len(grey) / rows, np.abs(np.diff(grey, axis=0)).mean(axis=1)
    if period < _FINEST_BLOCK or len(steps) < _FEWEST_BLOCKS * period:
        return 0.0
    wave = np.cos(2 * np.pi * np.arange(1, len(grey)) / period)
    return float((steps - steps.mean()) @ wave / (steps.sum() + 1e-3))


def _coverage(colours: Floats, background: Floats) -> float:
    """The share of the picture that differs from the background, as a participation ratio."""
    distances = np.square(colours - background[:, None]).sum(axis=0)
    return float(distances.mean() ** 2 / (np.square(distances).mean() + 1e-9))


def tilt(grey: Floats) -> float:
    """By how many degrees the strongest lines are turned clockwise from level or upright, from -45 to 45."""
    rows, columns = grey[2:] - grey[:-2], grey[:, 2:] - grey[:, :-2]
    down = 3 * (rows[:, :-2] + rows[:, 2:]) + 10 * rows[:, 1:-1]  # Scharr's filter, which favours no direction
    across = 3 * (columns[:-2] + columns[2:]) + 10 * columns[1:-1]
    cosines, sines = across**2 - down**2, 2 * across * down  # of twice the angle
    return float(np.degrees(np.arctan2(2 * (sines * cosines).sum(), (cosines**2 - sines**2).sum())) / 4)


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
