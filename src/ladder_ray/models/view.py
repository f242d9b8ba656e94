"""How a model wants to see an image. Cropping gives bytes, which travel cheaply; the device normalises them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import timm.data
import torch
from numpy.typing import NDArray
from PIL import Image

from ladder_ray.core.arrays import Floats

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class View:
    input_size: tuple[int, int, int]  # channels, height, width
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float = 1.0
    crop_mode: Literal["center", "squash", "border"] = "center"

    def cropper(self) -> Callable[[Image.Image], Pixels]:
        """A function from an RGB image to its (channels, height, width) bytes."""
        transform = timm.data.create_transform(**vars(self), normalize=False)
        mode = "L" if self.input_size[0] == 1 else "RGB"
        return lambda image: transform(image.convert(mode)).numpy()

    def normalise(self, pixels: Pixels, device: torch.device) -> torch.Tensor:
        """(n, channels, height, width) bytes -> the model's input"""
        batch = torch.tensor(pixels, device=device).contiguous(memory_format=torch.channels_last)
        mean, std = (torch.tensor(values, device=device).view(1, -1, 1, 1) for values in (self.mean, self.std))
        return (batch / 255 - mean) / std


class ImageModel(Protocol):
    """What extraction runs: a classifier gives features, an encoder embeddings."""

    @property
    def view(self) -> View: ...

    def embed_images(self, pixels: Pixels) -> Floats:
        """(n, channels, height, width) bytes -> (n, width)"""


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
