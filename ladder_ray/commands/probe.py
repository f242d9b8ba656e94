"""`ladder probe`: a hunch of the user's, put to the audit's own tests, with no new audit."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, finished_run, open_run
from ladder_ray.core.devices import keeping_to
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.run.command_results import Probe, Probed
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import RunFolder

if TYPE_CHECKING:
    from ladder_ray.discover.probing import ProbedSide
    from ladder_ray.engine.encoder import LazyEncoder
    from ladder_ray.lifecycle.finished_run import FinishedRun
    from ladder_ray.lifecycle.hunches import OwnMeasure, Tested

MAX_PHRASE = 500  # characters, which is more than any encoder reads
_EXAMPLES = 8  # images that are shown for a slice


@dataclass(frozen=True)
class Hunch:
    """One of the three."""

    phrase: str | None = None
    like: Sequence[Place] | Place | None = None
    column: OwnMeasure | None = None

    @property
    def count(self) -> int:
        return sum(given is not None for given in vars(self).values())

    def check(self, folder: RunFolder, settings: Settings) -> None:
        if self.count != 1:
            raise InputError("Give one hunch: a phrase, example images with --like, or a measure with --column.")
        findings = folder.read_findings()
        if self.phrase is not None:
            checked_phrase(self.phrase)
            require_reading(folder, findings, settings)
        if self.like is not None and not (settings.encoder.model and findings.models.classifier):
            raise InputError(f"{folder.root} was audited with no encoder, so nothing in it can compare images.")

    def tested(self, run: FinishedRun, settings: Settings) -> Tested:
        from ladder_ray.lifecycle import hunches

        if self.phrase is not None:
            return hunches.by_phrase(run, checked_phrase(self.phrase), settings)
        if self.like is not None:
            images = [self.like] if isinstance(self.like, str | os.PathLike) else self.like
            return hunches.by_examples(run, [str(image) for image in images], settings)
        assert self.column is not None
        return hunches.by_column(run, self.column, settings)


def probe(
    run: Place | Run,
    phrase: str | None = None,
    *,
    like: Sequence[Place] | None = None,
    column: OwnMeasure | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Probe:
    """Test whether a `phrase`, example images that others are `like`, or a `column` of your own marks a weak slice.

    A column is "TABLE:NAME", a Series that is indexed by id, or a function of a Pillow image.
    """
    folder, chosen = open_run(run, config, settings)
    return probe_run(folder, chosen, Hunch(phrase, like, column), progress_for(progress))


def probe_run(
    folder: RunFolder, chosen: Settings, hunch: Hunch, shown: Progress, encoder: LazyEncoder | None = None
) -> Probe:
    """`encoder` is the run's, if the caller has it loaded."""
    with trying(folder, chosen, hunch, shown, encoder) as (opened, tested):
        from ladder_ray.report.notebook import probe_page

        files = folder.read_table("images").to_pandas().filepath.iloc[opened.table.rows[tested.matching]]
        found = Probe(
            kind=tested.kind,
            phrase=tested.words,
            slices=[_probed(side, opened, tested) for side in tested.sides],
            number=tested.number,
            level=tested.level,
            matching=[folder.resolve(file) for file in files],
        )
    return found.shown_as(partial(probe_page, found, opened.pictures, opened.table.ids[tested.matching].tolist()))


@contextmanager
def trying(
    folder: RunFolder, chosen: Settings, hunch: Hunch, shown: Progress, encoder: LazyEncoder | None = None
) -> Iterator[tuple[FinishedRun, Tested]]:
    hunch.check(folder, chosen)
    with (
        shown.stage("probe", "Testing the hunch"),
        keeping_to(chosen.ray.gpus),
        finished_run(folder, chosen, shown) as opened,
    ):
        opened = replace(opened, encoder=encoder or opened.encoder)
        yield opened, hunch.tested(opened, chosen)


def checked_phrase(phrase: str) -> str:
    if not 0 < len(phrase := " ".join(phrase.split())) <= MAX_PHRASE:
        raise InputError(f'Give a phrase of up to {MAX_PHRASE} characters, such as "a photo taken at night".')
    return phrase


def require_reading(run: RunFolder, findings: Findings, settings: Settings) -> None:
    if settings.encoder.model is None or findings.models.classifier is None:
        raise InputError(f"{run.root} was audited with no encoder, so nothing in it can read a phrase.")
    if findings.reading and not findings.reading.can_read and settings.encoder.check:
        raise InputError(
            "The encoder cannot read these images, so it cannot look for a phrase. Train one with `ladder "
            "train-encoder`, or set encoder.check=false to try all the same."
        )


def _probed(side: ProbedSide, run: FinishedRun, tested: Tested) -> Probed:
    finding = side.finding
    typical = np.argsort(-side.typical, kind="stable")[: min(_EXAMPLES, np.isfinite(side.typical).sum())]
    return Probed(
        name=finding.name(run.classes),
        name_verified=side.name_verified,
        class_name=None if finding.label is None else run.classes[finding.label],
        matches=side.matches,
        status=finding.status if side.name_verified else "rejected",
        weak=finding.status == "confirmed",
        q_value=finding.q_value,
        size=finding.inside.size,
        accuracy=finding.inside.value,
        interval=finding.inside.interval,
        rest_accuracy=finding.outside.value,
        examples=tuple(run.table.ids[tested.rows[typical]]),
    )
