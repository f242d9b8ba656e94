"""How a model wants to see an image. Cropping gives bytes, which travel cheaply; the device normalises them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Protocol

import numpy as np
import timm.data
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms

from ladder_ray.core.arrays import Floats

Pixels = NDArray[np.uint8]
Cropper = Callable[[Image.Image], Pixels]


@dataclass(frozen=True)
class View:
    """The geometry is in the terms of the model's own library, so that the pixels are exactly its own."""

    input_size: tuple[int, int, int]  # channels, height, width
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float = 1.0  # timm's
    crop_mode: Literal["center", "squash", "border"] = "center"
    resize: tuple[int, ...] = ()  # or torchvision's: the short side, or both, before a centre crop
    processor: str = ""  # or that of a transformers image processor, as JSON

    @property
    def timm_config(self) -> dict[str, Any]:
        config = {name: value for name, value in vars(self).items() if name not in ("resize", "processor")}
        if self.resize:  # timm rounds the side down, so it is given half a pixel more
            mode = "center" if len(self.resize) == 1 else "squash"
            config |= {"crop_pct": self.input_size[1] / (self.resize[0] + 0.5), "crop_mode": mode}
        return config

    def cropper(self) -> Cropper:
        """A function from an RGB image to its (channels, height, width) bytes."""
        return _cropper(self)

    def normalise(self, pixels: Pixels, device: torch.device) -> torch.Tensor:
        """(n, channels, height, width) bytes -> the model's input"""
        batch = torch.tensor(pixels, device=device).contiguous(memory_format=torch.channels_last)
        mean, std = (torch.tensor(values, device=device).view(1, -1, 1, 1) for values in (self.mean, self.std))
        return (batch / 255 - mean) / std

    def noise(self, count: int = 2) -> Pixels:
        """Images to try a model on."""
        return np.random.default_rng(0).integers(0, 256, (count, *self.input_size), dtype=np.uint8)

    def __str__(self) -> str:
        channels, height, width = self.input_size
        if self.processor:
            how = f"by {json.loads(self.processor)['image_processor_type']}"
        else:
            sides = " x ".join(map(str, self.resize))
            how = f"resized to {sides}" if self.resize else f"{self.crop_mode} crop of {self.crop_pct:g}"
            how += f", {self.interpolation}"
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in (self.mean, self.std))
        return f"{height} x {width} {'grey' if channels == 1 else 'RGB'}, {how}, mean {mean}, std {std}"


@cache
def _cropper(view: View) -> Cropper:
    mode = "L" if view.input_size[0] == 1 else "RGB"
    if view.processor:
        processor, plain = image_processor(view.processor), {"do_rescale": False, "do_normalize": False}
        return lambda image: np.asarray(processor(image.convert(mode), **plain).pixel_values[0]).astype(np.uint8)
    if view.resize:
        resize = transforms.Resize(list(view.resize), transforms.InterpolationMode(view.interpolation))
        transform = transforms.Compose([resize, transforms.CenterCrop(view.input_size[1:]), transforms.PILToTensor()])
    else:
        transform = timm.data.create_transform(**view.timm_config, normalize=False)
    return lambda image: transform(image.convert(mode)).numpy()


def image_processor(described: str) -> Any:
    import transformers

    config = json.loads(described)
    kind = getattr(transformers, config["image_processor_type"])
    if not (isinstance(kind, type) and issubclass(kind, transformers.BaseImageProcessor)):
        raise ValueError(f"{config['image_processor_type']} is not an image processor")
    return kind.from_dict(config)


class ImageModel(Protocol):
    """What extraction runs: a classifier gives features, an encoder embeddings."""

    @property
    def view(self) -> View: ...

    def embed_images(self, pixels: Pixels) -> Floats:
        """(n, channels, height, width) bytes -> (n, width)"""


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
