"""Stage: edit each cause's attribute into and out of val images, to see whether the classifier uses it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ladder_ray.auditing.records import Discovery, TaskData
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import LadderError
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.properties import WHITE_BALANCE
from ladder_ray.core.scorers import Measure, Observed
from ladder_ray.core.settings import ConfirmSettings, EditSettings, Settings
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.data.table import Table
from ladder_ray.discover.cause import Cause, EditTrial
from ladder_ray.discover.edits.changes import Background
from ladder_ray.discover.edits.dials import CALIBRATED, DIALS, Turn, amounts_for
from ladder_ray.discover.edits.edit import BOTH_WAYS, Edit, Step
from ladder_ray.discover.edits.use import EditedImages, use_in_any_class
from ladder_ray.engine.donors import read_donors, read_pixels
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.hub import load_errors, pinned
from ladder_ray.run.findings import Skipped

_MOST_EDITED = 4  # causes of one output, which bounds the time and the copies of the classifier on an actor
_MANY_CLASSES = 5
_BACKGROUND_DONORS, _BACKGROUND_SHARE = 8, 0.5  # fewer donors and images, since each has to be segmented


class _Plan(NamedTuple):
    cause: Cause
    edit: Edit
    key: str
    ways: tuple[Ints, ...]  # the examples to add it to, and those to remove it from
    labels: Ints  # (n,): the class that each example's answer should turn to, if it is not that, and else from


def test_use(
    runtime: Runtime, data: TaskData, backbone: Backbone | None, discovery: Discovery, settings: Settings
) -> Discovery:
    """Add the trials. A dial that they do not prove comes last."""
    features = data.features
    editable = [cause for cause in discovery.causes if cause.tells or cause.is_confounder or _dials_of(cause)]
    if not (backbone and settings.edits.images and editable):
        return discovery
    # The table's order is random, and the edits were fitted without the classifier's answers.
    rows = StoredClasses(features, features.val, settings.seed).rows_of(None)
    examples, trials, untested = features.examples(rows), dict[str, EditTrial](), list(discovery.untested)

    def run(planned: Iterator[_Plan], most: int) -> None:
        plans = list(islice((plan for plan in planned if any(map(len, plan.ways))), most))
        wanted = [
            (Edited(backbone, plan.edit, plan.key, add), rows[way])
            for plan in plans
            for add, way in zip(BOTH_WAYS, plan.ways, strict=True)
            if len(way)
        ]
        edited = iter(extract_edited(runtime, features.table, wanted) if wanted else ())
        for plan in plans:
            both = [next(edited) if len(way) else np.stack([examples.observed.features[way]] * 2) for way in plan.ways]
            trials[plan.cause.key] = _trial(plan, both, features.head, rows, examples, settings.confirm)

    with runtime.progress.stage("edit", "Editing the causes in and out"):
        run(_of_confounders(examples, editable, settings.edits.images), _MOST_EDITED)
        try:
            backgrounds = _of_backgrounds(features.table, rows, examples, backbone, editable, settings.edits)
            run(backgrounds, _MOST_EDITED - len(trials))
        except LadderError as error:  # as where the segmenter cannot be downloaded; the audit is whole without it
            runtime.progress.say(str(error))
            untested.append(Skipped(what="Edits of the background", why="The model edits.segmenter could not be run."))
        if len(trials) == _MOST_EDITED < sum(not _dials_of(cause) for cause in editable):
            untested.append(Skipped(what="Edits of further causes", why=f"At most {_MOST_EDITED} are edited."))
        run(_of_dials(features.table, rows, examples, backbone, editable, settings.edits.images), len(DIALS))
    causes = [replace(cause, trial=trials.get(cause.key)) for cause in discovery.causes]
    kept, doubted, has_many_classes = [], list(discovery.others), len(np.unique(examples.labels)) >= _MANY_CLASSES
    for cause in causes:
        if has_many_classes and _is_a_proxy(cause):
            doubted += (replace(part, status="suspected", overlaps=None) for part in cause.findings)
        else:
            kept.append(cause)
    kept.sort(key=lambda cause: bool(_dials_of(cause)) and not cause.used)
    news = [(cause.trial and cause.trial.key, cause.used) for cause in kept]
    return replace(discovery.with_causes(kept, news), others=tuple(doubted), untested=tuple(untested))


def _is_a_proxy(cause: Cause) -> bool:
    """Among many classes, any measure is higher in the hard images of some and lower in those of others.

    That says nothing of the measure unless turning its dial turns answers, or it gives a class away.
    """
    has_an_effect = cause.trial and cause.trial.use.interval[0] > 0
    sides = {part.attribute.scorer.key for part in cause.weak}
    return bool(_dials_of(cause) and len(sides) > 1 and not (has_an_effect or cause.tells or cause.confounder))


def _of_confounders(examples: Examples, causes: Sequence[Cause], count: int) -> Iterator[_Plan]:
    for cause in causes:
        if not (cause.is_confounder and (confounder := cause.confounder) and confounder.edit):
            continue
        if confounder.label is None:
            yield _Plan(cause, confounder.edit, confounder.key, _turnable(examples, cause, count), examples.labels)
        else:
            ways = _recipients(examples, cause.holds(examples), confounder.label, count)
            yield _Plan(cause, confounder.edit, confounder.key, ways, np.full(len(examples), confounder.label))


def _of_backgrounds(
    table: Table, rows: Ints, examples: Examples, backbone: Backbone, causes: Sequence[Cause], settings: EditSettings
) -> Iterator[_Plan]:
    """Words that may be about the background are tested by swapping that."""
    for cause in causes:
        words = cause.attribute.description
        if not (settings.segmenter and cause.tells and words and words.hypothesis.background):
            continue
        with load_errors(f"The segmenter {settings.segmenter} does not load"):
            name = pinned(settings.segmenter)
        members, label = cause.attribute.scorer.holds(examples.observed), cause.tells.label
        # From the far end, since the images to edit are taken from the near one.
        donors = read_donors(table, rows[::-1], members[::-1], [label], backbone.preprocessing, _BACKGROUND_DONORS)
        edit = Edit((Step(Background(name, donors), True, ("", "")),))
        ways = _recipients(examples, members, label, round(settings.images * _BACKGROUND_SHARE))
        yield _Plan(cause, edit, digest(name, *vars(donors).values()), ways, np.full(len(examples), label))


def _dials_of(cause: Cause) -> Sequence[str]:
    scorer = cause.attribute.scorer
    if cause.weak and cause.attribute.source == "casts":
        return WHITE_BALANCE
    return [scorer.measure] if cause.weak and isinstance(scorer, Measure) and scorer.measure in DIALS else []


def _of_dials(
    table: Table, rows: Ints, examples: Examples, backbone: Backbone, causes: Sequence[Cause], count: int
) -> Iterator[_Plan]:
    """A dial is turned as far as val's two sides lie apart."""
    for cause in filter(_dials_of, causes):
        if not any(map(len, ways := _turnable(examples, cause, count))):
            continue
        members = cause.attribute.scorer.holds(examples.observed)
        scope = np.any([part.scope(examples) for part in cause.weak], axis=0)
        pixels, steps, gaps, moves = read_pixels(table, rows[scope][:CALIBRATED], backbone.preprocessing), [], [], []
        for name in _dials_of(cause):
            values = examples.observed.properties[name]
            gaps.append(np.median(values[scope & members]) - np.median(values[scope & ~members]))
            amounts, shifts = amounts_for(name, pixels, gaps[-1] * np.array([1, -1]))
            steps.append(Step(Turn(name, *amounts.round(3).tolist()), True, ("", "")))
            moves.append(np.average(np.abs(shifts), weights=[*map(len, ways)]))
        edit = Edit(tuple(steps), float(sum(moves) / np.abs(gaps).sum()))
        yield _Plan(cause, edit, digest(repr(steps)), ways, examples.labels)


def _turnable(examples: Examples, cause: Cause, count: int) -> tuple[Ints, ...]:
    """An edit towards the weak side should break right answers, and one away from it should mend wrong ones."""
    members, scope = cause.attribute.scorer.holds(examples.observed), np.zeros(len(examples), bool)
    weak = scope.copy()
    for part in cause.weak:
        scope |= part.scope(examples)
        weak |= part.holds(examples)
    ways = (np.flatnonzero(scope & (examples.errors == weak) & (members != add))[:count] for add in BOTH_WAYS)
    return tuple(way if len(way) >= THRESHOLDS.min_members else way[:0] for way in ways)


def _recipients(examples: Examples, members: Bools, label: int, count: int) -> tuple[Ints, ...]:
    """Images that follow the pattern and that the classifier has right: the others, and the members."""
    following = ~examples.errors & (members == (examples.labels == label))
    ways = [np.flatnonzero(following & (members != add))[:count] for add in BOTH_WAYS]
    return tuple(ways) if min(map(len, ways)) >= THRESHOLDS.min_members else ()


def _trial(
    plan: _Plan, edited: list[Floats], head: Heads, rows: Ints, examples: Examples, confirm: ConfirmSettings
) -> EditTrial:
    """`edited` has each way's (2, n, features)."""
    groups = rows if examples.groups is None else examples.groups
    towards = examples.errors | (plan.labels != examples.labels)
    ways = [
        EditedImages(rows[at], groups[at], plan.labels[at], towards[at], np.stack([*map(head.logits, both)]))
        for at, both in zip(plan.ways, edited, strict=True)
    ]
    carried = plan.edit.carried
    if carried is None:  # only the cause's own scorer can tell
        scorer = plan.cause.attribute.scorer
        lacking, having = (scorer(examples.observed)[way].mean() for way in plan.ways)
        added, removed = (np.mean(scorer(Observed(edit)) - scorer(Observed(sham))) for edit, sham in edited)
        carried = float((added - removed) / 2 / (having - lacking))
    # What is pasted from another class could turn answers by itself.
    least = confirm.min_gap + max(map(plan.edit.foreign_share, BOTH_WAYS))
    use = use_in_any_class(ways, carried, least, confirm.false_discovery_rate)
    return EditTrial(plan.edit, plan.key, use)
