"""A dial is a measure with an edit that turns it. Pixels are (n, channels, height, width) floats from 0 to 255."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import gaussian_blur

from ladder_ray.core.appearance import BANDS
from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.properties import COLUMNS, STOPS, measure, tilt
from ladder_ray.discover.edits.changes import Noise, Rng

CALIBRATED = 24  # images on which a dial is measured
_GAMMA = 2.2  # between the light and a pixel's value


class Dial(NamedTuple):
    name: str
    unit: str
    amounts: tuple[float, ...]  # rising, and without 0, which changes nothing. The outer ones are harsh but plausible
    turn: Callable[[Tensor, float, Rng], Tensor]
    needs_colour: bool = False

    def __call__(self, pixels: Tensor, amount: float, rng: Rng) -> Tensor:
        return self.turn(pixels.float(), amount, rng).round().clamp(0, 255) if amount else pixels.float()


def _gains(stops: tuple[float, float, float], pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    """A fourth channel is no colour, and a grey image has only the green one's light."""
    gains = [*stops, 0][: pixels.shape[1]] if pixels.shape[1] > 1 else [min(stops, key=abs)]
    return pixels * 2 ** (amount * torch.tensor(gains))[:, None, None]


def _stretched(dims: tuple[int, ...], pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    colours = pixels[:, :3]
    return torch.cat([colours.mean(dims, keepdim=True).lerp(colours, 2.0**amount), pixels[:, 3:]], 1)


def _blurred(pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    """Under 0, it sharpens by an unsharp mask."""
    sigma = abs(amount) / 100 * min(pixels.shape[2:])
    blurred = torch.as_tensor(gaussian_blur(pixels, [2 * int(3 * sigma + 1) + 1] * 2, [sigma] * 2))
    return blurred if amount > 0 else 2 * pixels - blurred


def _noisy(pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    return Noise(np.full(BANDS, abs(amount)))(pixels, amount > 0, rng)


def _compressed(pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    compressed = pixels.clone()
    for image in compressed:
        picture(image).save(file := io.BytesIO(), "JPEG", quality=round(100 - amount))
        image[:3] = torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1)[: len(image)]
    return compressed


def _zoomed(pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    return _warped(pixels, torch.eye(2).expand(len(pixels), 2, 2) / 2**amount, "border")


def _rotated(pixels: Tensor, amount: float, rng: Rng) -> Tensor:
    """Each image is turned further the way that it leans or, under 0, back until it is level."""
    leaning = tilt(pixels.mean(1).numpy())
    angles = torch.tensor(np.radians(np.copysign(1, leaning) * np.maximum(amount, -np.abs(leaning)))).float()
    ratio = pixels.shape[2] / pixels.shape[3]
    matrices = torch.stack([angles.cos(), angles.sin() * ratio, -angles.sin() / ratio, angles.cos()], 1)
    return _warped(pixels, matrices.view(-1, 2, 2), "reflection")


def _warped(pixels: Tensor, matrices: Tensor, padding: str) -> Tensor:
    grid = functional.affine_grid(functional.pad(matrices, (0, 1)), list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, "bicubic", padding, align_corners=False)


def picture(image: Tensor) -> Image.Image:
    return Image.fromarray(image[:3].expand(3, -1, -1).permute(1, 2, 0).byte().numpy())


def _both_ways(most: float) -> tuple[float, ...]:
    return tuple(most * share for share in (-1, -1 / 2, -1 / 4, 1 / 4, 1 / 2, 1))


# By the measure that each turns.
DIALS = {
    "warmth": Dial("warmth", "stops of red over blue", _both_ways(0.8), partial(_gains, STOPS["warmth"]), True),
    "tint": Dial("tint", "stops of green", _both_ways(0.4), partial(_gains, STOPS["tint"]), True),
    "brightness": Dial("exposure", "stops", _both_ways(2), partial(_gains, (1 / _GAMMA,) * 3)),
    "contrast": Dial("contrast", "doublings", _both_ways(1), partial(_stretched, (1, 2, 3))),
    "colourfulness": Dial("saturation", "doublings", _both_ways(2), partial(_stretched, (1,)), True),
    "sharpness": Dial("blur", "percent of the side", (-1, -0.5, 0.4, 0.8, 1.6, 3.2), _blurred),
    "noise": Dial("noise", "grey levels", (-8, -4, 4, 8, 16, 32), _noisy),
    "blockiness": Dial("compression", "points of JPEG quality lost", (25, 50, 70, 80, 90, 95), _compressed),
    "coverage": Dial("subject size", "doublings", _both_ways(1), _zoomed),
    "tilt": Dial("rotation", "degrees", (-20, -10, 5, 10, 20, 40), _rotated),
}


@dataclass(frozen=True)
class Turn:
    """A change for an `Edit`: one amount adds the attribute, and one removes it. Each is the other's sham."""

    measure: str
    adding: float
    removing: float

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        return DIALS[self.measure](pixels, self.adding if add else self.removing, rng)

    def sham(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None) -> Tensor:
        return self(pixels, not add, rng)


def amounts_for(name: str, images: Ints, shifts: Floats) -> tuple[Floats, Floats]:
    """Return the amounts that move these images' median measure by the `shifts`, and how far they really move it."""
    dial, column, rng = DIALS[name], COLUMNS.index(name), np.random.default_rng(0)
    amounts, pixels = np.sort([0, *dial.amounts]), torch.from_numpy(images)
    values = np.array([[measure(picture(image))[column] for image in dial(pixels, to, rng)] for to in amounts])
    moves = np.median(values - values[amounts == 0], axis=1)
    order = slice(None, None, 1 if moves[-1] >= moves[0] else -1)
    amounts, moves = amounts[order], moves[order]
    # Only an amount that moves the measure further than every milder one does is of use.
    zero = int(np.flatnonzero(amounts == 0)[0])
    lower = [at for at in range(zero) if moves[at] < moves[at + 1 : zero + 1].min()]
    higher = [at for at in range(zero + 1, len(moves)) if moves[at] > moves[zero:at].max()]
    useful = [*lower, zero, *higher]
    return np.interp(shifts, moves[useful], amounts[useful]), np.clip(shifts, moves.min(), moves.max())
