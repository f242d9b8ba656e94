"""Finding an image's subject with DINOv2, whose attention from the class token falls on it (Caron et al., 2021)."""

import zlib
from functools import cache
from typing import Any

import torch
from scipy import ndimage
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import normalize

from ladder_ray.models.hub import from_pretrained, load_errors, quiet_transformers

_PATCHES = 12  # a side, at which an image takes a tenth of a second on one core
_SEEDS = 0.05  # the share of patches, the most attended, that are taken to be of the subject
_CLEAR_EDGE = 0.6  # the share of the edge, the least like those, that is taken not to be
_MOST_KEPT = 4096  # masks, since a donor is used many times


class Segmenter:
    """It runs on the CPU wherever it is, so that the report's pictures have the masks that the test had."""

    def __init__(self, name: str) -> None:
        with load_errors(f"The segmenter {name} does not load"):
            kind = quiet_transformers().Dinov2Model
            self._model: Any = from_pretrained(kind, name, attn_implementation="eager").eval()
        self._masks = dict[int, Tensor]()

    def subjects(self, pixels: Tensor, margin: int = 0) -> Tensor:
        """(n, channels, height, width) from 0 to 255 -> (n, 1, height, width) from 0 to 1, wider by `margin` patches"""
        if len(self._masks) > _MOST_KEPT:
            self._masks.clear()
        keys = [zlib.crc32(image.byte().numpy().tobytes()) for image in pixels]
        self._masks |= {
            key: self._subject(one) for key, one in zip(keys, pixels, strict=True) if key not in self._masks
        }
        masks = functional.max_pool2d(
            torch.stack([self._masks[key] for key in keys])[:, None], 2 * margin + 1, 1, margin
        )
        return (2 * functional.interpolate(masks, pixels.shape[2:], mode="bilinear")).clamp(max=1)

    @torch.no_grad()
    def _subject(self, image: Tensor) -> Tensor:
        """Keep the patches that are more like the most attended ones than like those at the edge. -> (side, side)"""
        side = _PATCHES * self._model.config.patch_size
        colour = image[:3].expand(3, -1, -1)
        resized = functional.interpolate(colour[None], (side, side), mode="bilinear", antialias=True)
        inputs = normalize(resized / 255, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        output = self._model(inputs, output_attentions=True)
        patches = functional.normalize(output.last_hidden_state[0, 1:], dim=1)
        attention = output.attentions[-1][0, :, 0, 1:].mean(0)
        inner = functional.pad(torch.ones(_PATCHES - 2, _PATCHES - 2), (1, 1, 1, 1)).flatten() > 0
        seeds = (attention * inner).topk(round(_SEEDS * len(attention))).indices
        subject = (patches @ patches[seeds].T).topk(3).values.mean(1)
        around = ~inner & (subject <= subject[~inner].quantile(_CLEAR_EDGE))
        edge = (patches @ patches[around].T).topk(3).values.mean(1)
        return torch.from_numpy(ndimage.binary_fill_holes((subject > edge).view(_PATCHES, _PATCHES))).float()


segmenter = cache(Segmenter)
