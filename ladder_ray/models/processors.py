"""How an encoder or a surrogate from transformers is shown an image, at its own side or at another."""

import math
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ladder_ray.models.preprocessing import Preprocessing

_FEWEST_PATCHES = 7  # along a side: the grid of a ViT-B/32, the coarsest in common use
_CONVNEXT_SQUASHES_FROM = 384


def is_naflex(processor: Any) -> bool:
    """NaFlex models take a list of patches in any grid, and have no image size."""
    return hasattr(processor, "max_num_patches")


def own_side(processor: Any) -> int:
    if is_naflex(processor):
        return int(math.isqrt(processor.max_num_patches) * processor.patch_size)
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    return int(size.height or size.shortest_edge)


def halved(side: int, patch: int) -> int:
    """The side at which a transformer costs a quarter as much, in whole patches."""
    return min(side, max(_FEWEST_PATCHES, side // patch // 2) * patch)


def processor_at(processor: Any, side: int) -> Any:
    """Return a copy of the processor that keeps the same part of an image, at this side."""
    config, factor = processor.to_dict(), side / own_side(processor)
    if is_naflex(processor):
        config["max_num_patches"] = (side // processor.patch_size) ** 2
    for key in {"size", "crop_size"} & {key for key, value in config.items() if value}:
        config[key] = {name: round(length * factor) for name, length in dict(config[key]).items() if length}
    return type(processor).from_dict(config)


def processor_preprocessing(processor: Any, side: int) -> Preprocessing:
    """The part of an image that the processor keeps, at this side. DINOv2's, say, resizes to 256 and crops 224."""
    short = None if is_naflex(processor) else processor.size.shortest_edge
    kept = 1.0 if is_naflex(processor) else own_side(processor) / (short or processor.size.height)
    if short and getattr(processor, "crop_pct", None):  # ConvNeXt's processor, which ResNets use too
        short, kept = (short, processor.crop_pct) if short < _CONVNEXT_SQUASHES_FROM else (None, 1.0)
    return Preprocessing(
        input_size=(3, side, side),
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=tuple(processor.image_mean),
        std=tuple(processor.image_std),
        crop_pct=min(kept, 1.0),
        crop_mode="center" if short else "squash",
    )


def naflex_inputs(images: Tensor, patch: int) -> tuple[Tensor, Tensor, Tensor]:
    """(n, channels, height, width) -> (n, patches, patch * patch * channels), their mask, and each image's grid"""
    tiles = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    patches = tiles.flatten(3).flatten(1, 2)
    grids = torch.tensor([tiles.shape[1:3]]).expand(len(images), 2)
    return patches, torch.ones(patches.shape[:2], dtype=torch.int32, device=images.device), grids
