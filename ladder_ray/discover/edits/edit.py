"""An edit: the changes that together put an attribute into an image, or take it out."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from ladder_ray.core.arrays import Bools
from ladder_ray.discover.edits.changes import Background, Noise, Patch, Rng, Sharpness, Spots, Tone, in_the_middle
from ladder_ray.discover.edits.dials import Turn

BOTH_WAYS = (True, False)  # adding the attribute, and removing it
# Shares of the way from one side's scores to the other's. An edit that moves images less than the first is no edit of
# the attribute. Unless it moves them as far as the second, that it changes no answer shows nothing.
CARRIED, MOSTLY_CARRIED = 0.5, 0.75


@dataclass(frozen=True)
class Step:
    change: Patch | Spots | Background | Tone | Sharpness | Noise | Turn
    of_members: bool  # whether what the change adds belongs to the group's members, or to the other images
    words: tuple[str, str]  # complete "images ...", for those that lack what it adds and those that have it

    def opposite(self) -> Self:
        change = self.change
        if isinstance(change, Patch | Spots | Background):
            change = replace(change, donors=replace(change.donors, kinds=1 - change.donors.kinds))
        return replace(self, change=change, of_members=not self.of_members)


@dataclass(frozen=True)
class Edit:
    steps: tuple[Step, ...]  # the one that carries most of the attribute first
    carried: float | None = None  # how much of the attribute, if that is known without the classifier
    names_it: bool = False  # whether the first step's words describe the attribute

    @property
    def is_local(self) -> bool:
        """Whether it leaves most of the image as it is."""
        return all(isinstance(step.change, Patch | Spots) for step in self.steps)

    @property
    def is_at_the_edge(self) -> bool:
        """Whether it changes only fixed places away from the middle, and so cannot be about the subject."""
        return all(isinstance(step.change, Patch) and not in_the_middle(step.change.region) for step in self.steps)

    def foreign_share(self, add: bool) -> float:
        """The share of the image that is pasted from another class, for want of donors of the recipient's own."""
        pasted = ((step.change, add == step.of_members) for step in self.steps)
        return sum(
            float(change.region.mean())
            for change, side in pasted
            if isinstance(change, Patch) and not change.donors.has_alike(side, int(not add))
        )

    def repeatably(self, image: Tensor, add: bool, *, sham: bool = False) -> Tensor:
        """Edit one (channels, height, width) image for the test of use, with draws that only its pixels decide."""
        rng = np.random.default_rng(zlib.crc32(image.byte().numpy().tobytes()))
        return self(image[None], add, rng, int(not add), sham=sham)[0]

    def opposite(self) -> Self:
        """The edit of the other side, which gives the other class away."""
        return replace(self, steps=tuple(step.opposite() for step in self.steps))

    def __call__(self, pixels: Tensor, add: bool, rng: Rng, like: int | None = None, *, sham: bool = False) -> Tensor:
        """Make the images look like members if `add`, and else like the others. (n, channels, height, width)"""
        pixels = pixels.float()
        for step in sorted(self.steps, key=lambda step: isinstance(step.change, Patch | Spots)):  # a donor has it all
            change = step.change.sham if sham else step.change
            pixels = change(pixels, add == step.of_members, rng, like) if len(pixels) else pixels
        return pixels.round().clamp(0, 255)

    def towards(self, pixels: Tensor, members: Bools, wanted: Bools, rng: Rng) -> Tensor:
        """Put each image on its `wanted` side. Both are (n,).

        An image that is there already goes to the other side and back. Otherwise only the images that break their
        class's pattern would show an edit's traces, and a network could learn the class from those.
        """
        pixels = pixels.float().clone()
        for moved, sides in ((members == wanted, ~wanted), (np.ones_like(wanted), wanted)):
            for add in BOTH_WAYS:
                rows = np.flatnonzero(moved & (sides == add))
                pixels[rows] = self(pixels[rows], add, rng)
        return pixels
