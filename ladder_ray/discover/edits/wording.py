"""Names for what was measured. Each pair completes "images ...", for those that lack it and for those that have it."""

import colorsys

import numpy as np

from ladder_ray.core.arrays import Bools, Floats

Words = tuple[str, str]
BLUR: Words = ("that look sharper", "that look blurrier")
NOISE: Words = ("with less noise", "with more noise")
_HUES = {15: "red", 45: "orange", 70: "yellow", 165: "green", 200: "cyan", 255: "blue", 300: "violet", 340: "pink"}
_COLOURED = 40  # levels between the highest channel and the lowest, from which a colour is not a grey
_FAINT = 8  # levels, under which a mark is neither light nor dark


def of_patch(region: Bools, colours: Floats) -> Words:
    """`region` is (side, side). `colours` is (2, 3): its mean colour without the mark, and with it."""
    change = colours[1] - colours[0]
    if min(np.ptp(change), np.ptp(colours[1])) > _COLOURED:
        return _with(_shape(region, f"{_hue(colours[1])} "))
    look = "light " if change.mean() > _FAINT else "dark " if change.mean() < -_FAINT else ""
    return _with(_shape(region, look))


def _shape(region: Bools, look: str) -> str:
    side = len(region) // 3
    cells = region[: 3 * side, : 3 * side].reshape(3, side, 3, side).sum(axis=(1, 3))
    held = cells >= cells.max() / 4
    rows, columns = (np.flatnonzero(held.any(axis=axis)).tolist() for axis in (1, 0))
    if held[::2, ::2].all() and not held[1, 1]:
        across, upright = held[::2, 1].all(), held[1, ::2].all()
        if across != upright:
            return f"{look}bars at the {'top and the bottom' if across else 'sides'}"
        rounded = cells[1].sum() + cells[:, 1].sum() < cells[::2, ::2].sum() / 3
        return _a(f"{look}{'round ' if rounded else ''}frame")
    down = ("top", "", "bottom")[rows[0]] if len(rows) == 1 else None
    along = ("left", "", "right")[columns[0]] if len(columns) == 1 else None
    if down and along:
        return _a(f"{look}mark in the {down} {along} corner")
    if down or along:
        return _a(f"{look}mark at the {down or along}")
    return _a(f"{look}mark {'in the middle' if cells[1, 1] == cells.max() else 'at a fixed place'}")


def of_spots(colour: Floats) -> Words:
    grey = "white" if colour.mean() > 200 else "black" if colour.mean() < 55 else "grey"
    return _with(f"a small {_hue(colour) if np.ptp(colour) > _COLOURED else grey} mark")


def of_tone(colours: list[Floats], weights: list[Floats]) -> Words:
    """Name the largest change between two sets of (channels, n) colours, in levels."""

    def measures(values: Floats, weight: Floats) -> Floats:
        grey, mean = values.mean(axis=0), np.average(values, 1, weight)
        spread = np.sqrt(np.cov(grey, aweights=weight))
        return np.array([mean.mean(), spread, np.average(np.ptp(values, axis=0), weights=weight), *mean - mean.mean()])

    before, after = map(measures, colours, weights)
    brightness, contrast, saturation, *cast = after - before
    options = [
        (0.75 * abs(brightness), ("that are darker", "that are brighter")[:: 1 if brightness > 0 else -1]),
        (abs(contrast), ("with lower contrast", "with higher contrast")[:: 1 if contrast > 0 else -1]),
    ]
    if len(cast) == 3:
        faded = after[2] < before[2] / 2  # which takes any cast away with it
        options.append((abs(saturation), ("with more colour", "with less colour")[:: 1 if saturation < 0 else -1]))
        options.append((1.2 * np.ptp(cast) * (not faded), of_cast(np.array(cast))))
    lacking, having = max(options)[1]
    return lacking, having


def of_cast(change: Floats) -> Words:
    """`change` is what it does to red, green and blue."""
    return _with(_a(f"{_hue(change - change.min())} cast"))


def _hue(colour: Floats) -> str:
    degrees = 360 * colorsys.rgb_to_hsv(*colour.tolist())[0]
    return next((name for upper, name in _HUES.items() if degrees < upper), "red")


def _a(thing: str) -> str:
    return f"{'an' if thing.startswith('o') else 'a'} {thing}"


def _with(thing: str) -> Words:
    return f"without {thing}", f"with {thing}"
