"""The changes that an edit is made of. Pixels are (n, channels, height, width) floats from 0 to 255.

Each change adds or removes one kind of difference. Its sham alters as much of the image, but leaves that as it is. With
`like`, pasted pixels come from images of that kind if they can: 1 for the class that is given away, and else 0.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ladder_ray.core.appearance import BANDS, SIDE
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.views import palette_indices
from ladder_ray.models.appearance import frequencies
from ladder_ray.models.segmentation import segmenter

Rng = np.random.Generator
_MOST_GAIN = 12  # of a sharpening, past which it would amplify only the rounding
_FEWEST_DONORS = 3
_OFFERED = 3  # donors for each background, of which the one with the smallest subject to erase is taken


@dataclass(frozen=True)
class Donors:
    """Images to paste from."""

    pixels: Ints  # (n, channels, height, width) bytes
    marked: Ints  # (n,): 1 for those that have the attribute
    kinds: Ints  # (n,): 1 for those of the class that it gives away

    def has_alike(self, marked: bool, like: int | None) -> bool:
        return bool(((self.marked == marked) & (self.kinds == like)).sum() >= _FEWEST_DONORS)

    def draw(self, count: int, marked: bool, rng: Rng, like: int | None) -> Tensor:
        """A donor of the recipient's own class brings nothing of another class with it, so it is preferred."""
        offered = (self.marked == marked) & ((self.kinds == like) | (not self.has_alike(marked, like)))
        return torch.from_numpy(self.pixels[rng.choice(np.flatnonzero(offered), count)]).float()


@dataclass(frozen=True)
class Patch:
    """A mark or a border at a fixed place. The sham pastes the same region from an image on the recipient's side."""

    region: Floats  # (SIDE, SIDE), from 0 to 1
    donors: Donors

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        mask = functional.interpolate(torch.tensor(self.region)[None, None], pixels.shape[2:], mode="bilinear")
        return pixels.lerp(self.donors.draw(len(pixels), add, rng, like), mask.float())

    def sham(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        return self(pixels, not add, rng, like)


@dataclass(frozen=True)
class Spots:
    """A mark that may be anywhere, and is known by its colours. The sham pastes other pixels, or erases elsewhere."""

    colours: Ints  # places in the palette
    donors: Donors

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        if not add:
            return erased(pixels, self._mask(pixels))
        donors = self.donors.draw(len(pixels), True, rng, like)
        return pixels.lerp(donors, self._mask(donors))

    def sham(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        if not add:
            return erased(pixels, self._mask(pixels).roll([side // 2 for side in pixels.shape[2:]], (2, 3)))
        mask = self._mask(self.donors.draw(len(pixels), True, rng, like))
        return pixels.lerp(self.donors.draw(len(pixels), False, rng, like), mask)

    def _mask(self, pixels: Tensor) -> Tensor:
        colour = pixels[:, :3].expand(-1, 3, -1, -1)
        found = np.isin(palette_indices(colour.clamp(0, 255).byte().numpy()), self.colours)
        reach = round(1.5 * max(pixels.shape[2:]) / SIDE)  # over the rim, where the mark blends with what is under it
        return functional.max_pool2d(torch.from_numpy(found)[:, None].float(), 2 * reach + 1, 1, reach)


@dataclass(frozen=True)
class Background:
    """All but the subject, which a segmenter finds. The sham takes a background from the recipient's own side."""

    segmenter: str
    donors: Donors

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        subjects, offered = segmenter(self.segmenter).subjects, self.donors.draw(_OFFERED * len(pixels), add, rng, like)
        areas = subjects(offered).mean((1, 2, 3)).view(-1, _OFFERED)
        donors = offered[areas.argmin(1) + _OFFERED * torch.arange(len(pixels))]
        return erased(donors, subjects(donors, margin=1)).lerp(pixels, subjects(pixels))

    def sham(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        return self(pixels, not add, rng, like)


class _WholeImage(ABC):
    """The sham has the same root mean square, but is a smooth pattern of light and shade with a mean of 0."""

    @abstractmethod
    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor: ...

    def sham(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        change = self(pixels, add, rng, like) - pixels
        pattern = self._pattern(change, rng)
        sizes = [one.square().mean((1, 2, 3), keepdim=True).sqrt() for one in (change, pattern)]
        return pixels + pattern * sizes[0] / sizes[1]

    def _pattern(self, change: Tensor, rng: Rng) -> Tensor:
        coarse = torch.from_numpy(rng.standard_normal((len(change), 1, 4, 4), np.float32))
        pattern = functional.interpolate(coarse, change.shape[2:], mode="bicubic")
        return torch.as_tensor(pattern - pattern.mean((2, 3), keepdim=True))


@dataclass(frozen=True)
class Tone(_WholeImage):
    """Colour, brightness and contrast: a linear map of the colours, and then a curve for each channel."""

    matrices: Floats  # (2, channels, channels + 1), to remove it and to add it; the last column is an offset
    curves: Floats  # (2, channels, 256)
    grey: bool  # whether the images of both sides are, so that any colour would be new to the classifier

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        matrix, curves = (torch.tensor(one[int(add)]).float() for one in (self.matrices, self.curves))
        mixed = functional.conv2d(pixels[:, :3], matrix[:, :-1, None, None], matrix[:, -1]).round().clamp(0, 255)
        toned = curves[torch.arange(len(curves))[:, None, None], mixed.long()]
        return torch.cat([toned, pixels[:, 3:]], 1)  # a fourth channel is no colour

    def _pattern(self, change: Tensor, rng: Rng) -> Tensor:
        """In colour, the sham is as even as the change: a shift at right angles to it."""
        if self.grey:
            return super()._pattern(change, rng)
        anywhere = torch.from_numpy(rng.standard_normal((len(change), 3), np.float32))
        shift = (change[:, :3].mean((2, 3)) + 1e-3).cross(anywhere, 1)
        return functional.pad(shift, (0, change.shape[1] - 3))[:, :, None, None]


@dataclass(frozen=True)
class Sharpness(_WholeImage):
    """A gain for each band of spatial frequency, which blurs where it is under 1."""

    gains: Floats  # (BANDS,)

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        if add:
            return filtered(pixels, self.gains)
        grey = pixels.mean(1, keepdim=True)  # the finest detail of the colours is mostly noise
        return pixels - grey + filtered(grey, np.minimum(1 / self.gains, _MOST_GAIN))


@dataclass(frozen=True)
class Noise(_WholeImage):
    """Gaussian noise. It is removed by Lee's filter, which smooths only where the image varies no more than noise."""

    amplitudes: Floats  # (BANDS,)

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        white = torch.from_numpy(rng.standard_normal((len(pixels), 1, *pixels.shape[2:]), np.float32))
        noise = filtered(white, self.amplitudes, lowest=0)
        if add:
            return pixels + noise
        mean = _box(pixels, 1)
        variance = _box((pixels - mean).square().mean(1, keepdim=True), 2)
        return mean.lerp(pixels, (1 - 1.5 * (noise - _box(noise, 1)).var() / (variance + 1e-6)).clamp(min=0))


def in_the_middle(region: Floats | Bools) -> bool:
    """Whether much of a (SIDE, SIDE) region lies in the image's middle half, where the subject is likely to be."""
    return bool(region[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4].sum() > region.sum() / 5)


def filtered(pixels: Tensor, gains: Floats, lowest: float = 1) -> Tensor:
    """Scale each band of frequencies by its gain, and the mean by `lowest`. Mirrored edges do not ring."""
    height, width = pixels.shape[2:]
    down, across = height // 8, width // 8
    padded = functional.pad(pixels, (across, across, down, down), mode="reflect")
    curve = np.interp(frequencies(*padded.shape[2:]), [0, *np.arange(BANDS) + 0.5], [lowest, *gains])
    whole = torch.fft.irfft2(torch.fft.rfft2(padded) * torch.from_numpy(curve).float(), padded.shape[2:])
    return torch.as_tensor(whole[:, :, down : down + height, across : across + width])


def erased(pixels: Tensor, mask: Tensor) -> Tensor:
    """Fill the (n, 1, height, width) mask from what surrounds it, coarsely first."""
    kept, filled = 1 - mask, pixels.mean((2, 3), keepdim=True).expand_as(pixels)
    for cells in (2, 4, 8, 16, 32):
        total, weight = (
            functional.interpolate(functional.adaptive_avg_pool2d(one, cells), pixels.shape[2:], mode="bilinear")
            for one in (pixels * kept, kept)
        )
        filled = filled.lerp(total / weight.clamp(min=1e-6), (4 * weight).clamp(max=1))
    return pixels.lerp(filled, mask)


def _box(values: Tensor, reach: int) -> Tensor:
    return functional.avg_pool2d(values, 2 * reach + 1, 1, reach, count_include_pad=False)
