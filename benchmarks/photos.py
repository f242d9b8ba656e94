"""JPEGs like ImageNet's: about 500 x 375 and 100 kB, cut from a real photo."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_photos(photo: Image.Image, folder: Path, count: int) -> list[str]:
    """Their names in `folder`."""
    rng, photo = np.random.default_rng(0), photo.convert("RGB")
    for at in range(count):
        size = (500, int(rng.integers(333, 418)))
        left, top = rng.uniform(0, 0.2, 2) * photo.size
        box = (left, top, left + 0.8 * photo.width, top + 0.8 * photo.height)
        photo.resize(size, Image.Resampling.BICUBIC, box).save(folder / f"{at:06}.jpg", quality=96)
    return [f"{at:06}.jpg" for at in range(count)]
