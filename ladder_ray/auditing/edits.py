"""Stage: edit each cause's attribute into and out of val images, to see whether the classifier uses it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ladder_ray.auditing.records import Discovery, EditTrial, Output
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import LadderError
from ladder_ray.core.examples import Examples
from ladder_ray.core.settings import EditSettings, Settings
from ladder_ray.core.slices import Cause
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.changes import Background
from ladder_ray.discover.edits.edit import BOTH_WAYS, Edit, Step
from ladder_ray.discover.edits.use import EditedImages, use_of
from ladder_ray.discover.thresholds import MIN_MEMBERS
from ladder_ray.engine.donors import read_donors
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import ImageFeatures, StoredClasses
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.hub import load_errors, pinned
from ladder_ray.run.findings import Skipped

_MOST_EDITED = 4  # causes of one output, which bounds the time and the copies of the classifier on an actor
_BACKGROUND_DONORS, _BACKGROUND_SHARE = 8, 0.5  # fewer donors and images, since each has to be segmented


class _Plan(NamedTuple):
    place: int  # of the cause
    edit: Edit
    key: str
    label: int
    ways: tuple[Ints, ...]  # the examples to add it to, and those to remove it from


def test_use(runtime: Runtime, output: Output, discovery: Discovery, settings: Settings) -> Discovery:
    """Add the trials. A confounder that is used moves ahead of the other causes, whatever its errors on val."""
    features, classifier = output.features, output.classifier
    if not (classifier.backbone and settings.edits.images and any(one.tells for one in discovery.causes)):
        return discovery
    # The table's order is random, and the edits were fitted without the classifier's answers.
    rows, backbone = StoredClasses(features, features.val, settings.seed).rows_of(None), classifier.backbone
    examples, trials, untested = features.examples(rows), dict[int, EditTrial](), tuple[Skipped, ...]()

    def run(planned: Iterator[_Plan]) -> None:
        enough = (one for one in planned if min(map(len, one.ways)) >= MIN_MEMBERS)
        plans = list(islice(enough, _MOST_EDITED - len(trials)))
        wanted = [
            (Edited(backbone, plan.edit, plan.key, add), rows[at])
            for plan in plans
            for add, at in zip(BOTH_WAYS, plan.ways, strict=True)
        ]
        edited = iter(extract_edited(runtime, features.table, wanted) if wanted else ())
        for plan in plans:
            both = [next(edited) for _ in BOTH_WAYS]
            trials[plan.place] = _trial(plan, both, features, rows, examples, discovery, settings)

    with runtime.progress.stage("edit", "Editing the causes in and out"):
        run(_of_confounders(examples, discovery, settings.edits.images))
        try:
            run(_of_backgrounds(features.table, rows, examples, backbone, discovery.causes, settings.edits))
        except LadderError as error:  # as where the segmenter cannot be downloaded; the audit is whole without it
            runtime.progress.say(str(error))
            untested = (Skipped(what="Edits of the background", why="The model edits.segmenter could not be run."),)
    if len(trials) == _MOST_EDITED and sum(bool(cause.tells) for cause in discovery.causes) > len(trials):
        untested += (Skipped(what="Edits of further causes", why=f"At most {_MOST_EDITED} are edited."),)
    first = {at for at, one in trials.items() if one.use.used and discovery.causes[at].is_confounder}
    order = sorted(range(len(discovery.causes)), key=lambda at: at not in first)
    return replace(
        discovery,
        key=digest(discovery.key, order, [(at, one.key, one.use.used) for at, one in trials.items()]),
        causes=tuple(discovery.causes[at] for at in order),
        trials={order.index(at): one for at, one in trials.items()},
        untested=untested,
    )


def _of_confounders(examples: Examples, discovery: Discovery, count: int) -> Iterator[_Plan]:
    for place, cause in enumerate(discovery.causes):
        confounder = discovery.survey.confounders[cause.confounder or 0] if cause.is_confounder else None
        if confounder and confounder.edit:
            ways = _recipients(examples, cause.attribute.rule.holds(examples.observed), confounder.label, count)
            yield _Plan(place, confounder.edit, digest(discovery.survey.key, confounder.place), confounder.label, ways)


def _of_backgrounds(
    table: Table, rows: Ints, examples: Examples, backbone: Backbone, causes: Sequence[Cause], settings: EditSettings
) -> Iterator[_Plan]:
    """Words that may be about the background are tested by swapping that."""
    for place, cause in enumerate(causes):
        rule, words = cause.attribute.rule, cause.attribute.description
        if not (
            settings.segmenter and cause.tells and words and words.hypothesis.background and rule.weight is not None
        ):
            continue
        with load_errors(f"The segmenter {settings.segmenter} does not load"):
            name, members, label = pinned(settings.segmenter), rule.holds(examples.observed), cause.tells.label
        # From the far end, since the images to edit are taken from the near one.
        donors = read_donors(table, rows[::-1], members[::-1], label, backbone.preprocessing, _BACKGROUND_DONORS)
        edit = Edit((Step(Background(name, donors), True, ("", "")),))
        ways = _recipients(examples, members, label, round(settings.images * _BACKGROUND_SHARE))
        yield _Plan(place, edit, digest(name, *vars(donors).values()), label, ways)


def _recipients(examples: Examples, members: Bools, label: int, count: int) -> tuple[Ints, ...]:
    """Images that follow the pattern and that the classifier has right: the others, and the members."""
    following = ~examples.errors & (members == (examples.labels == label))
    return tuple(np.flatnonzero(following & (members != add))[:count] for add in BOTH_WAYS)


def _trial(
    plan: _Plan,
    edited: list[Floats],
    features: ImageFeatures,
    rows: Ints,
    examples: Examples,
    discovery: Discovery,
    settings: Settings,
) -> EditTrial:
    """`edited` has each way's (2, n, features)."""
    groups = rows if examples.groups is None else examples.groups
    ways = [
        EditedImages(rows[at], groups[at], np.stack([*map(features.head.logits, both)]))
        for at, both in zip(plan.ways, edited, strict=True)
    ]
    carried = plan.edit.carried
    if carried is None:  # only the cause's own rule can tell
        weight = np.asarray(discovery.causes[plan.place].attribute.rule.weight)
        lacking, having = (np.mean(examples.observed.features[at] @ weight) for at in plan.ways)
        added, removed = (np.mean((edit - sham) @ weight) for edit, sham in edited)
        carried = float((added - removed) / 2 / (having - lacking))
    # What is pasted from another class could turn answers by itself.
    least = settings.confirm.min_gap + max(map(plan.edit.foreign_share, BOTH_WAYS))
    use = use_of(ways, plan.label, carried, least, settings.confirm.false_discovery_rate)
    return EditTrial(plan.edit, plan.key, plan.label, use)
