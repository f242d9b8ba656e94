"""From the ways in which a group's images differ from the others to an edit that carries the difference.

A group is mostly of one class, so it differs in all that the class does. A change is kept only if the group's own
detector then takes the edited images for the other side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy import ndimage

from ladder_ray.core.appearance import BANDS, FLOOR, SIDE, Appearance
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.views import LEVELS, fine_detail, palette_indices
from ladder_ray.discover.edits import wording
from ladder_ray.discover.edits.changes import Donors, Noise, Patch, Sharpness, Spots, Tone, in_the_middle
from ladder_ray.discover.edits.edit import BOTH_WAYS, CARRIED, MOSTLY_CARRIED, Edit, Step
from ladder_ray.models.appearance import appearance_of

_WORTH_ADDING = 0.15  # how much more of the attribute one more change must carry
_LARGEST_PATCH, _LARGEST_SPOTS = 0.6, 0.05  # as shares of the image; more would paste the subject too
_STANDS_OUT, _OF_THE_PEAK = 2.5, 0.35  # a patch's effect sizes, against the image's median and against its peak
_STEADY_NOISE = 0.25  # the most that the log of its amplitude varies; foliage is as rough, but varies more
# Chosen by trial: shares of the variance that are left under a mark, and of its amplitude that is fine detail.
_HIDDEN, _DISTURBED, _SHARP = 0.1, 2, 0.15
_GREY = 3  # levels between the highest channel and the lowest, on average
_HANN_RMS = 3 / 8  # of the window under which the spectrum was measured


class Sides(NamedTuple):
    """Images, and which are members of the group."""

    images: Appearance
    members: Bools
    labels: Ints

    @property
    def weights(self) -> Floats:
        """Overlap weights, under which both sides have the same classes as far as the images allow. -> (n,)"""
        shares = (np.bincount(self.labels, self.members) / np.maximum(np.bincount(self.labels), 1))[self.labels]
        return np.abs(self.members - shares) + 0.02

    def means(self, values: Floats) -> Floats:
        """The weighted mean over the others, and over the members. (n, ...) -> (2, ...)"""
        weights = self.weights
        return np.stack([np.average(values[side], 0, weights[side]) for side in (~self.members, self.members)])


def fit_edit(sides: Sides, donors: Donors, score: Callable[[Appearance], Floats]) -> Edit | None:
    """Add changes one by one while each carries more of the difference. `score` is the group's detector."""
    pixels, marked = torch.from_numpy(donors.pixels).float(), donors.marked == 1
    before = score(appearance_of(pixels))
    gap = max(np.median(before[marked]) - np.median(before[~marked]), 1e-9)

    def carried(steps: Sequence[Step]) -> Floats:
        """How near the edit brings the others to the members, and the members to the others. -> (2,)"""
        edit, rng = Edit(tuple(steps)), np.random.default_rng(0)
        moves = (
            score(appearance_of(edit(pixels[marked != add], add, rng))) - before[marked != add] for add in BOTH_WAYS
        )
        return np.asarray(1 - np.abs(1 - np.array([np.median(move) for move in moves]) / [gap, -gap]))

    options = [*_patch(sides, donors), *_spots(sides, donors), _tone(sides, min(pixels.shape[1], 3)), *_texture(sides)]
    chosen, best = list[Step](), 0.0
    while options:
        shares = [float(carried([*chosen, one]).mean()) for one in options]
        if max(shares) < best + _WORTH_ADDING:
            break
        chosen, best = [*chosen, options.pop(int(np.argmax(shares)))], max(shares)
    if best < CARRIED:
        return None
    return Edit(tuple(chosen), best, names_it=len(chosen) == 1 or bool(carried(chosen[:1]).mean() >= MOSTLY_CARRIED))


def effect_sizes(images: Appearance, members: Bools) -> Floats:
    """By how many standard deviations the sides differ at each place, in colour or in detail. -> (SIDE, SIDE)"""
    detail = fine_detail(images.thumbnails.mean(axis=1, dtype=np.float32))
    strength = np.log1p(ndimage.uniform_filter(np.abs(detail), (1, 3, 3)))
    sizes = []
    for values in (*np.moveaxis(images.thumbnails, 1, 0), detail, strength):
        inside, outside = (values[side].astype(np.float32) for side in (members, ~members))
        floor = 0.05 * values.std(dtype=np.float32) + 1e-3
        sizes.append(np.abs(inside.mean(0) - outside.mean(0)) / (np.sqrt((inside.var(0) + outside.var(0)) / 2) + floor))
    return np.asarray(np.max(sizes, axis=0))


def _patch(sides: Sides, donors: Donors) -> Iterator[Step]:
    sizes, members = effect_sizes(sides.images, sides.members), sides.members
    # A mark that is clear in every image has a peak far above its rim's, so the peak counts only up to 2.
    core = sizes > max(_STANDS_OUT * float(np.median(sizes)), _OF_THE_PEAK * min(float(sizes.max()), 2))
    parts = ndimage.label(core, np.ones((3, 3)))[0]
    core &= np.isin(parts, parts[sizes > min(0.7 * float(sizes.max()), 2)])
    region = ndimage.uniform_filter(ndimage.maximum_filter(core, 5).astype(np.float32), 3)
    if not core.any() or region.mean() > _LARGEST_PATCH:
        return
    grey = sides.images.thumbnails.mean(axis=1, dtype=np.float32)
    means = np.stack([grey[side].mean(axis=0) for side in (~members, members)])
    # The mark is on the side whose average picture still has edges there, since all else averages away.
    edges = np.abs(fine_detail(means))[:, region > 0].mean(axis=1)
    of_members = bool(edges[1] > edges[0])
    marked = members == of_members
    if not _is_an_overlay(grey, marked, core):
        return
    colours = np.stack([sides.images.thumbnails[side][:, :, core].mean(axis=(0, 2)) for side in (~marked, marked)])
    yield Step(Patch(region, _seen_from(donors, of_members)), of_members, wording.of_patch(core, colours))


def _is_an_overlay(grey: Floats, marked: Bools, region: Bools) -> bool:
    """A mark hides what is under it or, if it lets that show, is sharp in the average picture. A part of the subject,
    such as a boot's shaft, does neither, since it varies from image to image.
    """
    hidden = grey[marked][:, region].var(axis=0).mean() / max(grey[~marked][:, region].var(axis=0).mean(), 1e-6)
    difference = grey[marked].mean(axis=0) - grey[~marked].mean(axis=0)
    sharp = np.linalg.norm(fine_detail(difference[None])[0, region]) / (np.linalg.norm(difference[region]) + 1e-6)
    if in_the_middle(region):
        return bool(hidden < _HIDDEN or (hidden < 1 and sharp > _SHARP))
    return bool(
        hidden < _DISTURBED or sharp > _SHARP
    )  # there it may be soft or move about, but a subject adds far more


def _spots(sides: Sides, donors: Donors) -> Iterator[Step]:
    indices = palette_indices(sides.images.thumbnails).reshape(len(sides.members), -1)
    counts = np.array([np.bincount(one, minlength=LEVELS**3) for one in indices])
    for of_members in (True, False):
        marked = sides.members == of_members
        inside, outside = ((counts[side] > 0).mean(axis=0) for side in (marked, ~marked))
        colours = np.flatnonzero((inside - outside > 0.3) & (inside > 3 * outside))
        areas = counts[marked][:, colours].mean(axis=0) / SIDE**2
        if 0 < areas.sum() <= _LARGEST_SPOTS:
            main = (np.array(np.unravel_index(colours[np.argmax(areas)], (LEVELS,) * 3)) + 0.5) * 256 / LEVELS
            yield Step(Spots(colours, _seen_from(donors, of_members)), of_members, wording.of_spots(main))


def _seen_from(donors: Donors, of_members: bool) -> Donors:
    return donors if of_members else replace(donors, marked=1 - donors.marked)


def _tone(sides: Sides, channels: int) -> Step:
    """Match the colours' mean and covariance by the map that moves them least, then each channel's histogram."""
    pixels = sides.images.thumbnails[:, :channels, 4::8, 4::8].reshape(len(sides.members), channels, -1)
    # An untouched photo has some colour, a deep black and a neutral white. The side further from that is the odd one.
    black, white = (sides.means(np.quantile(pixels, end, axis=2)) for end in (0.02, 0.98))
    is_grey = sides.means(np.ptp(pixels, axis=1).mean(axis=1)) < _GREY
    oddness = (black - white).mean(axis=1) + 3 * white.std(axis=1) + 255 * is_grey
    of_members = bool(oddness[1] >= oddness[0])
    marked = sides.members == of_members
    colours = [np.hstack(list(pixels[side])).astype(float) for side in (~marked, marked)]
    weights = [np.repeat(sides.weights[side], pixels.shape[2]) for side in (~marked, marked)]
    matrices, curves = zip(*(_colour_map(colours[::way], weights[::way]) for way in (-1, 1)), strict=True)
    return Step(
        Tone(np.stack(matrices), np.stack(curves), bool(is_grey.all())), of_members, wording.of_tone(colours, weights)
    )


def _colour_map(colours: list[Floats], weights: list[Floats]) -> tuple[Floats, Floats]:
    """From the first (channels, n) colours to the second (Pitie and Kokaram, 2007)."""
    means = [np.average(one, 1, weight) for one, weight in zip(colours, weights, strict=True)]
    source, target = (np.atleast_2d(np.cov(one, aweights=weight)) for one, weight in zip(colours, weights, strict=True))
    # Grey images have no variance in two directions, and none of their rounding is to be blown up into colour.
    source, target = source + 4 * np.eye(len(source)), target + 1e-3 * np.eye(len(source))
    root = scipy.linalg.sqrtm(source)
    linear = np.linalg.solve(root, scipy.linalg.sqrtm(root @ target @ root)) @ np.linalg.inv(root)
    offset = means[1] - linear @ means[0]
    levels = np.linspace(0.001, 0.999, 21)
    quantiles = (
        np.quantile(one, levels, axis=1, weights=weight, method="inverted_cdf").T
        for one, weight in zip(((linear @ colours[0] + offset[:, None]).clip(0, 255), colours[1]), weights, strict=True)
    )
    curves = [np.interp(np.arange(256), *pair) for pair in zip(*quantiles, strict=True)]
    return np.column_stack([linear, offset]), np.array(curves)


def _texture(sides: Sides) -> Iterator[Step]:
    spectra = sides.means(sides.images.texture[:, :BANDS])
    rougher = bool(spectra[1, BANDS // 2 :].mean() > spectra[0, BANDS // 2 :].mean())
    smooth, rough = np.maximum(np.exp(spectra if rougher else spectra[::-1]) - FLOOR, 1e-3)
    yield Step(Sharpness(smooth / rough / (smooth[0] / rough[0])), not rougher, wording.BLUR)
    finest = sides.images.texture[sides.members == rougher, BANDS - 2]
    if scipy.stats.median_abs_deviation(finest, scale="normal") < _STEADY_NOISE:
        excess = np.sqrt(np.maximum(rough**2 - smooth**2, 0)) / _HANN_RMS
        # In the lower bands, the subjects differ by more than any noise.
        yield Step(Noise(np.minimum(excess, 1.5 * excess[BANDS // 2])), rougher, wording.NOISE)
