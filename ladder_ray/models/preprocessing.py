"""How a model wants to see an image. Cropping gives bytes, which travel cheaply; the device normalises them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import timm.data
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms
from torchvision.transforms.functional import rgb_to_grayscale, to_pil_image

_ON_TENSORS = ("nearest", "bilinear", "bicubic")
Pixels = NDArray[np.uint8]
Sides = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Preprocessing:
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
    def decoded_channels(self) -> int:
        """For `Decoding.channels`. A grey model's images are decoded as RGB."""
        return max(3, self.input_size[0])

    @property
    def timm_config(self) -> dict[str, Any]:
        config = {name: value for name, value in vars(self).items() if name not in ("resize", "processor")}
        if self.resize:  # timm rounds the side down, so it is given half a pixel more
            mode = "center" if len(self.resize) == 1 else "squash"
            config |= {"crop_pct": self.input_size[1] / (self.resize[0] + 0.5), "crop_mode": mode}
        return config

    def crop(self, image: Image.Image | torch.Tensor) -> torch.Tensor:
        """A decoded image -> its (channels, height, width) bytes

        It is Pillow's, or a tensor of RGB levels on any device. The result of floats may be left to `as_bytes`.
        """
        if isinstance(image, Image.Image) and self.input_size[0] == 4:
            fourth = image.getchannel(3) if image.mode == "RGBX" else image.convert("RGBA").getchannel(3)
            colour, other = _of_bands(self, (0, 1, 2)), _of_bands(self, (3, 3, 3))
            return torch.cat([colour.crop(image), other.crop(fourth.convert("RGB"))[:1]])
        if isinstance(image, Image.Image) and image.mode == "RGBX":
            image = image.convert("RGB")
        if isinstance(image, torch.Tensor) and not _crops_tensors(self):
            image = to_pil_image(as_bytes(image).cpu())
        return _transform(self)(rgb_to_grayscale(image) if self.input_size[0] == 1 else image)

    def cropper(self) -> Callable[[Image.Image], Pixels]:
        _transform(self)  # if it cannot be built, better to know now
        return lambda image: self.crop(image).numpy()

    def normalise(self, pixels: Pixels | torch.Tensor, device: torch.device) -> torch.Tensor:
        """(n, channels, height, width) bytes -> the model's input"""
        batch = pixels if isinstance(pixels, torch.Tensor) else _uploaded(pixels, device)
        mean, std = _moments(self, device)
        return batch.contiguous(memory_format=torch.channels_last).div(255).sub_(mean).div_(std)

    def denormalise(self, inputs: torch.Tensor) -> torch.Tensor:
        """The model's input -> the bytes that it was made from, as floats"""
        mean, std = _moments(self, inputs.device)
        return (inputs * std + mean).mul(255).round()

    def cpu_inputs(self, pixels: Pixels) -> torch.Tensor:
        """Normalise on the CPU into the default memory format, which every network accepts."""
        return self.normalise(pixels, torch.device("cpu")).contiguous()

    def noise(self, count: int = 2) -> Pixels:
        """Images to try a model on."""
        return np.random.default_rng(0).integers(0, 256, (count, *self.input_size), dtype=np.uint8)

    def trial_images(self) -> Pixels:
        """Four that differ as photos do, in colour, brightness and detail. Any two noise images look much alike."""
        rng, (channels, *size) = np.random.default_rng(0), self.input_size
        coarse = (torch.tensor(rng.uniform(0, 255, (1, channels, side, side))) for side in (1, 3, 8, 32))
        return torch.cat([torch.nn.functional.interpolate(one, size, mode="bilinear") for one in coarse]).byte().numpy()

    def __str__(self) -> str:
        channels, height, width = self.input_size
        if self.processor:
            how = f"by {json.loads(self.processor)['image_processor_type']}"
        else:
            sides = " x ".join(map(str, self.resize))
            how = f"resized to {sides}" if self.resize else f"{self.crop_mode} crop of {self.crop_pct:g}"
            how += f", {self.interpolation}"
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in (self.mean, self.std))
        kind = {1: "grey", 3: "RGB"}.get(channels, f"in {channels} channels")
        return f"{height} x {width} {kind}, {how}, mean {mean}, std {std}"


def as_bytes(levels: torch.Tensor) -> torch.Tensor:
    return levels.round().clamp_(0, 255).byte() if levels.is_floating_point() else levels


def _of_bands(preprocessing: Preprocessing, bands: tuple[int, int, int]) -> Preprocessing:
    """The same geometry for three of four bands, since the libraries' transforms take RGB."""
    mean, std = (tuple(values[band] for band in bands) for values in (preprocessing.mean, preprocessing.std))
    return replace(preprocessing, input_size=(3, *preprocessing.input_size[1:]), mean=mean, std=std)


def _uploaded(pixels: Pixels, device: torch.device) -> torch.Tensor:
    """By way of pinned memory, from which a copy to a GPU does not hold up the CPU."""
    staged = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    staged.numpy()[:] = pixels
    return staged.to(device, non_blocking=True)


@cache
def _moments(preprocessing: Preprocessing, device: torch.device) -> tuple[torch.Tensor, ...]:
    mean, std = preprocessing.mean, preprocessing.std
    with torch.inference_mode(False):  # training uses them too
        return tuple(torch.tensor(values, device=device).view(1, -1, 1, 1) for values in (mean, std))


@cache
def _crops_tensors(preprocessing: Preprocessing) -> bool:
    if preprocessing.processor:
        return bool(image_processor(preprocessing.processor).backend == "torchvision")
    return preprocessing.crop_mode != "border" and preprocessing.interpolation in _ON_TENSORS


@cache
def _transform(preprocessing: Preprocessing) -> Callable[[Image.Image | torch.Tensor], torch.Tensor]:
    if preprocessing.processor:
        processor, plain = image_processor(preprocessing.processor), {"do_rescale": False, "do_normalize": False}
        return lambda image: as_bytes(torch.as_tensor(processor(image, **plain).pixel_values[0]))
    if preprocessing.resize:
        mode, size = transforms.InterpolationMode(preprocessing.interpolation), preprocessing.input_size[1:]
        steps = [transforms.Resize(list(preprocessing.resize), mode), transforms.CenterCrop(size)]
        return transforms.Compose([*steps, timm.data.MaybePILToTensor()])  # type: ignore[no-any-return]
    return timm.data.create_transform(**preprocessing.timm_config, normalize=False)  # type: ignore[no-any-return]


def image_processor(described: str) -> Any:
    import transformers

    config = json.loads(described)
    kind = getattr(transformers, config["image_processor_type"])
    if not (isinstance(kind, type) and issubclass(kind, transformers.BaseImageProcessor)):
        raise ValueError(f"{config['image_processor_type']} is not an image processor")
    return kind.from_dict(config)
