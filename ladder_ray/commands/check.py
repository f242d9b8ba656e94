"""`ladder check`: whether every class, named column, cause and kept slice is shown to be accurate enough."""

from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np
import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place
from ladder_ray.commands.run import Run, chosen_outputs, named_slices, open_run, rows_of
from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import Settings
from ladder_ray.core.statistics import Proportion, images_to_decide, proportion
from ladder_ray.data.cells import text
from ladder_ray.report.formatting import own_slices, weak_images
from ladder_ray.run.command_results import Check, Checked, CheckedKind, Gated, Outcome
from ladder_ray.run.findings import Change, Findings, Tally
from ladder_ray.run.runs import COLUMN
from ladder_ray.run.state import stored_state

_ORDER: tuple[Outcome, ...] = ("fail", "inconclusive", "pass")
_BANDS = 4  # a numeric column is gated by its quartiles


def check(
    run: Place | Run,
    *,
    min_slice_accuracy: float,
    model: Gated = "original",
    config: Place | None = None,
    settings: Overrides = None,
) -> Check:
    """Hold every class, named column, cause and kept slice to an accuracy. The result is true only if it passes."""
    folder, chosen = open_run(run, config, settings)
    findings, least = folder.read_findings(), min_slice_accuracy
    if not 0 < least < 1:
        raise InputError(f"The least accuracy cannot be {least}. Give a fraction between 0 and 1, such as 0.8.")
    if model not in get_args(Gated):
        raise InputError(f'The model to check is "original" or "repaired", not "{model}".')
    asked, audited = chosen.data, findings.settings.data
    if not (
        asked.group_column == audited.group_column
        and set(asked.named_columns) <= set(audited.named_columns)
        and set(asked.category_columns) <= set(audited.category_columns)
    ):
        raise InputError("A check reads the columns that the audit was given. Audit again with these: that is quick.")
    if (named := named_slices(config, settings)) is not None:
        state = stored_state(folder)
        if sorted(named, key=lambda one: one.id) != sorted(state.kept if state else (), key=lambda one: one.id):
            raise InputError("A check gates the kept slices as the audit had them. Audit again with this slices.file.")
    parts, checks = chosen_outputs(findings, chosen), list[Checked]()
    # The repair learnt from val, so with no test images there is nothing to judge it by.
    untested = all(one.repair.test is None for one in parts.values())
    split: Literal["test", "val"] = "val" if model == "original" and untested else "test"
    images = folder.read_table("predictions").to_pandas().merge(folder.read_table("images").to_pandas(), on="id")
    for output, own in parts.items():
        found = (*_parts(rows_of(images, output), split, model, chosen), *_causes(own, split, model))
        checks += (_checked(*part, least) for part in (*found, *_slices(own, split, model, least), *_absent(own)))
        checks += _kept(own, split, model, least)
    for name in findings.absent_outputs if chosen.model.output is None else ():
        checks.append(_checked("class", f"{name} images", _on_test(None, model), least))
    checks.sort(key=lambda one: (_ORDER.index(one.outcome), one.interval[0]))
    return Check(model=model, images=split, min_slice_accuracy=least, outcome=checks[0].outcome, checks=tuple(checks))


def _checked(kind: CheckedKind, name: str, tally: Tally, least: float) -> Checked:
    outcome, share = _outcome(tally, least), Proportion(tally.right, tally.size, tally.interval)
    needed = images_to_decide(share, least) if outcome == "inconclusive" else None
    return Checked(**vars(tally), kind=kind, name=name, outcome=outcome, more_needed=needed)


def _outcome(tally: Tally, least: float) -> Outcome:
    """A pass needs every lower bound to reach `least`, so it takes no correction for how many there are."""
    return "pass" if tally.interval[0] >= least else "fail" if tally.interval[1] < least else "inconclusive"


def _parts(
    images: pd.DataFrame, split: str, model: Gated, settings: Settings
) -> Iterator[tuple[CheckedKind, str, Tally]]:
    """A column is taken class by class, or a rare class's failures would hide among the other's successes."""

    def tally(rows: pd.DataFrame) -> Tally:
        rows = rows[rows.split == split]
        groups = pd.factorize(rows.group)[0] if "group" in rows else None
        return Tally.of(proportion((rows[model] == rows.label).to_numpy(), groups))

    for label, rows in images.groupby("label"):
        yield "class", f"{label} images", tally(rows)
    for column in settings.data.named_columns:
        for (label, value), rows in images.groupby([images.label, _values(images[COLUMN + column])]):
            yield "column", f"{label} images where {column} is {value}", tally(rows)


def _values(column: pd.Series) -> pd.Series:
    """In words. Numbers of many values are cut at their quartiles."""
    if not pd.api.types.is_numeric_dtype(column):
        return column.map(lambda value: f'"{value}"' if value else "missing")
    # A value that a quartile falls on gets a band of its own, or one that is very common would swallow the rest.
    known, few = column.dropna(), column.nunique() <= 2 * _BANDS
    cuts = np.unique(known if few else known.quantile(np.arange(1, _BANDS) / _BANDS, interpolation="lower"))
    common = cuts if few else cuts[[(known == cut).mean() >= 1 / _BANDS for cut in cuts]]
    bands = 2 * np.searchsorted(cuts, column.fillna(0)) + column.isin(common) - column.isna() / 2
    low, high = (column.groupby(bands).transform(end).map(text) for end in ("min", "max"))
    return low.where(low == high, low + " to " + high).where(column.notna(), "missing")


def _absent(findings: Findings) -> Iterator[tuple[CheckedKind, str, Tally]]:
    if count := findings.absent_classes:
        yield "class", f"the classes with no images ({count:,})", Tally.of(proportion(np.empty(0, bool)))


def _causes(findings: Findings, split: str, model: Gated) -> Iterator[tuple[CheckedKind, str, Tally]]:
    for one in (one for one in findings.causes if one.val.inside.size):  # a confounder may have no weak images
        yield (
            "cause",
            f"{weak_images(one, findings)} ({one.id})",
            one.val.inside if split == "val" else _on_test(one.change, model),
        )


def _slices(findings: Findings, split: str, model: Gated, least: float) -> Iterator[tuple[CheckedKind, str, Tally]]:
    """A cause stands for its slices, unless one of several fails by itself, with errors that are not listed yet."""
    told = {name for cause in findings.causes for name in cause.slices}
    listed = {own[0].id for own in (own_slices(cause, findings) for cause in findings.causes) if len(own) == 1}
    for one in findings.with_status("confirmed"):
        on_val = Tally(size=one.size, right=one.right, accuracy=one.accuracy, interval=one.interval)
        tally = on_val if split == "val" else _on_test(one.test, model)
        if one.id not in told or (_outcome(tally, least) == "fail" and not listed & {one.id, one.overlaps}):
            listed.add(one.id)
            yield "slice", f"{one.name} ({one.id})", tally


def _kept(findings: Findings, split: str, model: Gated, least: float) -> Iterator[Checked]:
    """Each kept slice, and each class in which it is weak, since the other classes could hide that one."""
    for kept in findings.kept:
        for part in (kept, *kept.weak_classes):
            name = kept.name if part is kept else f"{part.name} images of {kept.name}"
            tally = part.val.inside if split == "val" else _on_test(part.change, model)
            checked = _checked("kept", f"{name} ({kept.id})", tally, kept.min_accuracy or least)
            yield checked.model_copy(update={"min_accuracy": kept.min_accuracy})


def _on_test(change: Change | None, model: Gated) -> Tally:
    return getattr(change, model) if change else Tally.of(proportion(np.empty(0, bool)))
