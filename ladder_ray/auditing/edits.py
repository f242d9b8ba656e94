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
from ladder_ray.core.scorers import Observed
from ladder_ray.core.settings import ConfirmSettings, EditSettings, Settings
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.data.table import Table
from ladder_ray.discover.cause import Cause, EditTrial
from ladder_ray.discover.edits.changes import Background
from ladder_ray.discover.edits.edit import BOTH_WAYS, Edit, Step
from ladder_ray.discover.edits.use import EditedImages, use_of
from ladder_ray.engine.donors import read_donors
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.hub import load_errors, pinned
from ladder_ray.run.findings import Skipped

_MOST_EDITED = 4  # causes of one output, which bounds the time and the copies of the classifier on an actor
_BACKGROUND_DONORS, _BACKGROUND_SHARE = 8, 0.5  # fewer donors and images, since each has to be segmented


class _Plan(NamedTuple):
    cause: Cause
    edit: Edit
    key: str
    label: int
    ways: tuple[Ints, ...]  # the examples to add it to, and those to remove it from


def test_use(
    runtime: Runtime, data: TaskData, backbone: Backbone | None, discovery: Discovery, settings: Settings
) -> Discovery:
    """Add the trials. A confounder that is used moves ahead of the other causes, whatever its errors on val."""
    features, telling = data.features, [cause for cause in discovery.causes if cause.tells]
    if not (backbone and settings.edits.images and telling):
        return discovery
    # The table's order is random, and the edits were fitted without the classifier's answers.
    rows = StoredClasses(features, features.val, settings.seed).rows_of(None)
    examples, trials, untested = features.examples(rows), dict[str, EditTrial](), list(discovery.untested)

    def run(planned: Iterator[_Plan]) -> None:
        enough = (plan for plan in planned if min(map(len, plan.ways)) >= THRESHOLDS.min_members)
        plans = list(islice(enough, _MOST_EDITED - len(trials)))
        wanted = [
            (Edited(backbone, plan.edit, plan.key, add), rows[way])
            for plan in plans
            for add, way in zip(BOTH_WAYS, plan.ways, strict=True)
        ]
        edited = iter(extract_edited(runtime, features.table, wanted) if wanted else ())
        for plan in plans:
            both = [next(edited) for _ in BOTH_WAYS]
            trials[plan.cause.key] = _trial(plan, both, features.head, rows, examples, settings.confirm)

    with runtime.progress.stage("edit", "Editing the causes in and out"):
        run(_of_confounders(examples, telling, settings.edits.images))
        try:
            run(_of_backgrounds(features.table, rows, examples, backbone, telling, settings.edits))
        except LadderError as error:  # as where the segmenter cannot be downloaded; the audit is whole without it
            runtime.progress.say(str(error))
            untested.append(Skipped(what="Edits of the background", why="The model edits.segmenter could not be run."))
    if len(trials) == _MOST_EDITED < len(telling):
        untested.append(Skipped(what="Edits of further causes", why=f"At most {_MOST_EDITED} are edited."))
    causes = [replace(cause, trial=trials.get(cause.key)) for cause in discovery.causes]
    causes.sort(key=lambda cause: not (cause.used and cause.is_confounder))
    news = [(cause.trial and cause.trial.key, cause.used) for cause in causes]
    return replace(discovery.with_causes(causes, news), untested=tuple(untested))


def _of_confounders(examples: Examples, causes: Sequence[Cause], count: int) -> Iterator[_Plan]:
    for cause in causes:
        if cause.is_confounder and (confounder := cause.confounder) and confounder.edit:
            ways = _recipients(examples, cause.holds(examples), confounder.label, count)
            yield _Plan(cause, confounder.edit, confounder.key, confounder.label, ways)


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
        donors = read_donors(table, rows[::-1], members[::-1], label, backbone.preprocessing, _BACKGROUND_DONORS)
        edit = Edit((Step(Background(name, donors), True, ("", "")),))
        ways = _recipients(examples, members, label, round(settings.images * _BACKGROUND_SHARE))
        yield _Plan(cause, edit, digest(name, *vars(donors).values()), label, ways)


def _recipients(examples: Examples, members: Bools, label: int, count: int) -> tuple[Ints, ...]:
    """Images that follow the pattern and that the classifier has right: the others, and the members."""
    following = ~examples.errors & (members == (examples.labels == label))
    return tuple(np.flatnonzero(following & (members != add))[:count] for add in BOTH_WAYS)


def _trial(
    plan: _Plan, edited: list[Floats], head: Heads, rows: Ints, examples: Examples, confirm: ConfirmSettings
) -> EditTrial:
    """`edited` has each way's (2, n, features)."""
    groups = rows if examples.groups is None else examples.groups
    ways = [
        EditedImages(rows[at], groups[at], np.stack([*map(head.logits, both)]))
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
    use = use_of(ways, plan.label, carried, least, confirm.false_discovery_rate)
    return EditTrial(plan.edit, plan.key, plan.label, use)
