"""Views of an image that leave its subject's shape out. Each is a function from an `Appearance` to (n, features)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from ladder_ray.core.appearance import SIDE, Appearance
from ladder_ray.core.arrays import Floats, Ints, chunks

LEVELS = 6  # of each channel, in the palette
_IMAGES_AT_ONCE = 256  # a view's working arrays take a quarter of a megabyte for each
_QUANTILES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)


def cells(values: NDArray[Any], count: int, reduce: Callable[..., Any] = np.add) -> Floats:
    """Reduce (..., SIDE, SIDE) within each of count x count cells. `reduce` is a ufunc, and `np.add` gives the mean."""
    step, found = SIDE // count, values.astype(np.float32, copy=False)
    for _ in range(2):
        found = reduce.reduce([found[..., at::step, :] for at in range(step)]).swapaxes(-1, -2)  # type: ignore[attr-defined]
    return found / step**2 if reduce is np.add else found


def fine_detail(grey: Floats) -> Floats:
    """Each pixel less the mean of its neighbours. (n, SIDE, SIDE) -> the same"""
    return np.asarray(grey - scipy.ndimage.uniform_filter(grey, (1, 5, 5)))


def palette_indices(pixels: NDArray[np.uint8]) -> Ints:
    """Each pixel's place in a palette of LEVELS ** 3 colours. (n, 3, height, width) -> (n, height, width)"""
    red, green, blue = np.moveaxis(pixels.astype(np.uint16) * LEVELS >> 8, 1, 0)
    return np.asarray((red * LEVELS + green) * LEVELS + blue)


def _places(images: Appearance) -> Floats:
    """What lies at each place: the fine detail itself and, for a mark that moves a little, its extremes nearby."""
    colour = images.thumbnails.astype(np.float32)
    grey = colour.mean(axis=1)
    detail, coarse = fine_detail(grey), cells(colour, 16)
    nearby = [cells(values, 16, reduce) for values in (grey, detail) for reduce in (np.minimum, np.maximum)]
    strength = (np.log1p(cells(np.abs(np.diff(grey, axis=axis, append=0)), 16)) for axis in (1, 2))
    chroma = coarse - coarse.mean(axis=1, keepdims=True)
    return _joined(detail / np.sqrt(np.abs(detail) + 4), chroma, *nearby, *strength, *_blobs(grey))


def _blobs(grey: Floats) -> Iterator[Floats]:
    """For a mark that moves further: the brightest and the darkest small blob in each of some overlapping regions."""
    for signed in (grey, 255 - grey):
        solid = scipy.ndimage.minimum_filter(signed, (1, 3, 3))
        contrast = solid - scipy.ndimage.uniform_filter(signed, (1, 11, 11))
        for values in (contrast, contrast * (solid > 235), np.exp((solid - 255) / 8)):
            yield scipy.ndimage.maximum_filter(cells(values, 8, np.maximum), (1, 2, 2))


def _border(images: Appearance) -> Floats:
    """The colours of the outer cells of an 8 x 8 grid, and how flat each is."""
    outer = ~np.pad(np.ones((6, 6), bool), 1)
    detail = np.abs(fine_detail(images.thumbnails.mean(axis=1, dtype=np.float32)))
    return _joined(cells(images.thumbnails, 8)[:, :, outer], np.log1p(cells(detail, 8))[:, outer])


def _tone(images: Appearance) -> Floats:
    """How the values and the hues are spread, wherever they lie. The extremes show a device's black and its white."""
    values = images.thumbnails.reshape(len(images), 3, -1)
    some = cells(images.thumbnails, 32).reshape(len(images), 3, -1)
    logs = np.log(some + 16)
    hues = logs - np.roll(logs, 1, axis=1)
    weights = (np.exp(-(((some.mean(axis=1, keepdims=True) - level) / 40) ** 2)) + 1e-4 for level in (40, 128, 220))
    by_brightness = ((hues * weight).sum(axis=2) / weight.sum(axis=2) for weight in weights)
    spread = (np.sort(one)[:, :, (np.array(_QUANTILES) * one.shape[2]).astype(int)] for one in (some, hues))
    return _joined(*spread, *by_brightness, values.min(axis=2), values.max(axis=2))


def _palette(images: Appearance) -> Floats:
    """How much there is of each colour. Shuffling the pixels leaves that, so it shows a mark that may be anywhere."""
    indices = palette_indices(images.thumbnails).reshape(len(images), -1)
    counts = np.array([np.bincount(one, minlength=LEVELS**3) for one in indices], np.float32)
    return np.log1p(counts / 4)


def _joined(*parts: NDArray[Any]) -> Floats:
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)


VIEWS: Mapping[str, Callable[[Appearance], Floats]] = {
    "places": _places,
    "border": _border,
    "tone": _tone,
    "palette": _palette,
    "texture": lambda images: images.texture,
    "dimensions": lambda images: np.log(images.dimensions),
}


@dataclass(frozen=True)
class Viewed:
    """Images with every view of them, which is computed once for all of a model's tasks."""

    appearance: Appearance
    views: Mapping[str, Floats]

    @classmethod
    def of(cls, appearance: Appearance) -> Self:
        parts = [appearance.take(np.arange(len(appearance))[at]) for at in chunks(len(appearance), _IMAGES_AT_ONCE)]
        return cls(appearance, {name: np.vstack([*map(view, parts)]) for name, view in VIEWS.items()})

    def take(self, rows: Ints) -> "Viewed":
        if len(rows) == len(self.appearance):
            return self
        return Viewed(self.appearance.take(rows), {name: values[rows] for name, values in self.views.items()})
