"""Measuring the appearance of images. To extraction it is one more model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ladder_ray.core.appearance import BANDS, FLOOR, SIDE, Appearance
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import PixelModel, best_device

if TYPE_CHECKING:
    from ladder_ray.core.scorers import Mark

_CELLS = 8  # a side; texture is measured cell by cell, since noise shows in the flattest and blur in the sharpest
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class AppearanceModel(PixelModel):
    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing

    def build(self) -> Self:
        self.device = best_device()
        return self

    def of_pixels(self, pixels: Tensor) -> Tensor:
        return torch.from_numpy(appearance_of(pixels).vectors())


class MarkModel(AppearanceModel):
    """Gives the marks' scores, which take far less room than a thumbnail. One that reads no pixels gets 0."""

    def __init__(self, preprocessing: Preprocessing, marks: "Sequence[Mark]") -> None:
        super().__init__(preprocessing)
        self.marks = marks

    def of_pixels(self, pixels: Tensor) -> Tensor:
        images = appearance_of(pixels)
        scores = [mark.of_images(images) if mark.reads_pixels else np.zeros(len(images)) for mark in self.marks]
        return torch.from_numpy(np.column_stack(scores))


def appearance_of(pixels: Tensor) -> Appearance:
    """(n, channels, height, width), from 0 to 255. A fourth channel is not measured."""
    colour = pixels[:, :3].float().expand(-1, 3, -1, -1)
    thumbnails = functional.interpolate(colour, (SIDE, SIDE), mode="bilinear", antialias=True).round().byte()
    texture = torch.cat([*_spectrum(colour.mean(1)), *map(_over_cells, _details(colour))], 1)
    return Appearance(thumbnails.cpu().numpy(), np.log(texture.cpu().numpy() + FLOOR))


def frequencies(height: int, width: int) -> Tensor:
    """The distance of each coefficient of `rfft2` from the origin, in bands. -> (height, width // 2 + 1)"""
    return torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)) * 2 * BANDS


def _spectrum(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's root mean square amplitude, and its highest, which shows stripes and grids. -> 2 x (n, BANDS)"""
    height, width = grey.shape[1:]
    window = torch.outer(torch.hann_window(height), torch.hann_window(width)).to(grey.device)
    amplitudes = torch.fft.rfft2((grey - grey.mean((1, 2), keepdim=True)) * window, norm="ortho").abs().flatten(1)
    bands = frequencies(height, width).long().clamp(max=BANDS - 1).flatten().to(grey.device).expand_as(amplitudes)
    empty = amplitudes.new_zeros(len(grey), BANDS)
    power = empty.scatter_reduce(1, bands, amplitudes.square(), "mean", include_self=False)
    return power.sqrt(), empty.scatter_reduce(1, bands, amplitudes, "amax")


def _details(colour: Tensor) -> list[Tensor]:
    """Second differences: down, across, both, of the colour alone, and at half the resolution."""
    grey = colour.mean(1, keepdim=True)
    half = functional.avg_pool2d(grey, 2, ceil_mode=True)
    down, across = _second_difference(grey, 2), _second_difference(grey, 3)
    chroma = _second_difference(_second_difference(colour - grey, 2), 3)
    return [
        down,
        across,
        _second_difference(down, 3),
        chroma,
        _second_difference(half, 2) + _second_difference(half, 3),
    ]


def _second_difference(values: Tensor, dim: int) -> Tensor:
    return torch.diff(values, 2, dim, values.narrow(dim, 0, 1), values.narrow(dim, -1, 1))


def _over_cells(detail: Tensor) -> Tensor:
    cells = functional.adaptive_avg_pool2d(detail.abs().mean(1), _CELLS).flatten(1)
    return cells.quantile(cells.new_tensor(_QUANTILES), dim=1).T
