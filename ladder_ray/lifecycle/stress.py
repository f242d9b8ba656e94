"""Turning every dial on a sample of val, within val's own range and beyond it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from ladder_ray.core.arrays import Bools, Ints, rows_by
from ladder_ray.core.digest import digest
from ladder_ray.core.statistics import paired_interval, proportion
from ladder_ray.data.images import jpeg
from ladder_ray.discover.edits.dials import CALIBRATED, DIALS, Dial, Turn, amounts_for, picture
from ladder_ray.discover.edits.edit import Edit, Step
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.donors import read_pixels
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.features import extract_edited
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.models.backbone import Backbone
from ladder_ray.run.command_results import DialSetting, Stress, StressedDial
from ladder_ray.run.findings import Tally

_MOST_MEASURED = 2000  # val images whose measures give its range
_RANGE = (0.05, 0.95)  # the quantiles that bound it
_SHOWN_SIDE = 96


def turn_dials(run: FinishedRun, backbone: Backbone, count: int) -> tuple[Stress, Mapping[str, list[bytes]]]:
    """Also return, by dial, one image as a JPEG at each setting."""
    table, val = run.table, run.shuffled(run.val)
    rows = val[uniform_sample(table.labels[val], count, None)]
    run.require_unchanged(rows)
    pixels = read_pixels(table, rows[:CALIBRATED], backbone.preprocessing)
    is_grey = not np.ptp(pixels[:, :3], axis=1).any()
    dials = {name: dial for name, dial in DIALS.items() if not (is_grey and dial.needs_colour)}
    wanted = [(source, rows) for name, dial in dials.items() for source in _in_pairs(backbone, name, dial)]
    turned = (features for pair in extract_edited(run.runtime, table, wanted) for features in pair)
    before = (run.predictions.original == run.predictions.label).to_numpy()[rows]
    sample, stressed = _Sample(run, rows, before), []
    for name, dial in dials.items():
        right = {amount: run.head.predict(next(turned)).labels == table.labels[rows] for amount in dial.amounts}
        settings = [sample.setting(amount, hits) for amount, hits in sorted((right | {0: before}).items())]
        values = run.scorer.measured_as(name, val[:_MOST_MEASURED])
        low, high = sorted(amounts_for(name, pixels, np.quantile(values, _RANGE) - np.median(values))[0].tolist())
        stressed.append(StressedDial(name=dial.name, unit=dial.unit, val_range=(low, high), settings=tuple(settings)))
    pictures = {dial.name: _pictures(dial, pixels[:1]) for dial in dials.values()}
    return Stress(images=len(rows), dials=tuple(stressed)), pictures


def _in_pairs(backbone: Backbone, name: str, dial: Dial) -> Iterator[Edited]:
    """An edit and its sham give two settings."""
    for first, second in zip(dial.amounts[::2], dial.amounts[1::2], strict=True):
        turn = Turn(name, first, second)
        yield Edited(backbone, Edit((Step(turn, True, ("", "")),)), digest(repr(turn)), add=True)


class _Sample:
    def __init__(self, run: FinishedRun, rows: Ints, before: Bools) -> None:
        labels, groups = run.table.labels[rows], run.table.groups_of(rows)
        self._before, self._groups = before, rows if groups is None else groups
        self._classes = {run.classes[labels[places[0]]]: places for places in rows_by(labels)}

    def setting(self, amount: float, right: Bools) -> DialSetting:
        def tally(places: Ints | slice) -> Tally:
            return Tally.of(proportion(right[places], self._groups[places]))

        gained = right.astype(float) - self._before
        return DialSetting(
            amount=amount,
            overall=tally(slice(None)),
            change=gained.mean(),
            interval=paired_interval(gained, self._groups),
            classes={name: tally(places) for name, places in self._classes.items()},
        )


def _pictures(dial: Dial, image: Ints) -> list[bytes]:
    amounts: Sequence[float] = sorted((0, *dial.amounts))
    turned = (dial(torch.from_numpy(image), amount, np.random.default_rng(0))[0] for amount in amounts)
    return [jpeg(picture(pixels), _SHOWN_SIDE) for pixels in turned]
