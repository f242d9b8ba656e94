"""Image properties that are measured from the pixels, because an encoder recognises them badly."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Floats

SIDE = 128  # larger images are reduced to this many pixels a side, which bounds the cost of measuring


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
}

MEASURES = len(PROPERTIES) + 6  # and the mean red, green and blue of the image's centre and of its edge


def measure(image: Image.Image, size: tuple[int, int] | None = None) -> Floats:
    """Measure an RGB image. `size` is its original size, if it has been reduced already. -> (MEASURES,)"""
    width, height = size or image.size
    small = image.resize((min(image.width, SIDE), min(image.height, SIDE)), Image.Resampling.BOX).convert("RGB")
    red, green, blue = np.moveaxis(np.asarray(small, dtype=np.float32) / 255, 2, 0)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    edged = np.pad(grey, 1, mode="edge")
    laplacian = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * grey
    rg, yb = red - green, (red + green) / 2 - blue
    tiles = np.asarray(small.resize((6, 6), Image.Resampling.BOX), dtype=np.float32) / 255
    edge = np.concatenate([tiles[0], tiles[-1], tiles[1:-1, 0], tiles[1:-1, -1]])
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
        ],
        dtype=np.float32,
    )


def by_name(measured: Floats) -> Mapping[str, Floats]:
    """Split (n, MEASURES) into each property's (n,) and the (n, 3) mean colours of the "centre" and the "edge"."""
    columns = dict(zip(PROPERTIES, measured.T, strict=False))
    return {**columns, "centre": measured[:, -6:-3], "edge": measured[:, -3:]}
