"""The result of `ladder stress`, on the terminal and as a page of plots."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

from ladder_ray.report.formatting import capital, counted, listed, percent, points
from ladder_ray.report.page import environment
from ladder_ray.report.terminal import plain
from ladder_ray.run.command_results import DialSetting, Stress, StressedDial

_MOST_CLASSES = 8  # lines in a plot, for the classes that lose most
_NOTABLE = 0.05  # the least loss of accuracy that the summary tells


def worst_first(found: Stress) -> list[StressedDial]:
    """By the loss within val's range, where that is clear, and then by the loss at any setting."""

    def losses(dial: StressedDial) -> tuple[float, float]:
        within = dial.worst(within_val=True)
        return within.change if _is_a_loss(within) else 0, dial.worst().change

    return sorted(found.dials, key=losses)


def _is_a_loss(setting: DialSetting) -> bool:
    return setting.change <= -_NOTABLE and setting.interval[1] < 0


def summary(found: Stress) -> Iterator[str]:
    dials = worst_first(found)
    unturned = _unturned(dials[0]).overall.accuracy
    yield f"The classifier is right on {percent(unturned)} of {counted(found.images, 'val image')} as they are."
    within = [dial.name for dial in dials if _is_a_loss(dial.worst(within_val=True))]
    beyond = [dial.name for dial in dials if _is_a_loss(dial.worst()) and dial.name not in within]
    if within:
        yield f"Within the range that val spans, it loses to {listed(within, len(within))}."
    if beyond:
        yield f"At settings beyond val's range, it {'also ' * bool(within)}loses to {listed(beyond, len(beyond))}."
    if not (within or beyond):
        yield f"No dial is shown to cost it {100 * _NOTABLE:.0f} points."


def _unturned(dial: StressedDial) -> DialSetting:
    return next(setting for setting in dial.settings if not setting.amount)


def _by_loss(dial: StressedDial, settings: Sequence[DialSetting]) -> list[str]:
    """The classes, by how many right answers they lose at the worst of these settings."""
    before = _unturned(dial).classes
    return sorted(before, key=lambda name: min(at.classes[name].right for at in settings) - before[name].right)


def print_stress(found: Stress) -> None:
    table = Table("Dial", "Worst in val's range", "Worst of all", "Class that loses most", box=None)
    for dial in worst_first(found):
        within, worst = dial.worst(within_val=True), dial.worst()
        name, hurt = _by_loss(dial, [worst])[0], ""
        if _is_a_loss(worst):
            was, now = (percent(setting.classes[name].accuracy) for setting in (_unturned(dial), worst))
            hurt = f"{name}, {was} to {now}"
        losses = (f"{points(at.change)} at {at.amount:+g}" if at.amount else "none" for at in (within, worst))
        table.add_row(f"{capital(dial.name)} ({dial.unit})", *losses, plain(hurt))
    console = Console(highlight=False)
    console.print("", table, "", sep="\n")
    console.print(plain(" ".join(summary(found)), "bold"), soft_wrap=True)


class _Plot(NamedTuple):
    """The settings stand equally far apart, and places run from 0 to 1."""

    dial: StressedDial
    places: list[float]
    val_range: list[float]
    classes: list[str]


def as_page(found: Stress, pictures: Mapping[str, Sequence[bytes]]) -> str:
    plots = []
    for dial in worst_first(found):
        amounts = [setting.amount for setting in dial.settings]
        places = (np.arange(len(amounts)) + 0.5) / len(amounts)
        shown = sorted(_by_loss(dial, dial.settings)[:_MOST_CLASSES])
        plots.append(_Plot(dial, places.tolist(), np.interp(dial.val_range, amounts, places).tolist(), shown))
    return environment().get_template("stress.html").render(summary=summary(found), plots=plots, pictures=pictures)
