"""Stage: edit each cause's attribute into and out of val images, to see whether the classifier uses it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Examples
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Cause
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
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.hub import load_errors, pinned
from ladder_ray.models.segmentation import segmenter
from ladder_ray.pipeline.records import Discovery, EditTrial
from ladder_ray.store.findings import Skipped

_MOST_EDITED = 4  # causes, which bounds the time and the copies of the classifier on an actor
_BACKGROUND_DONORS, _BACKGROUND_SHARE = 8, 0.5  # fewer donors and images, since each has to be segmented


class _Plan(NamedTuple):
    place: int  # of the cause
    edit: Edit
    key: str
    label: int
    ways: tuple[Ints, ...]  # the examples to add it to, and those to remove it from


def test_use(
    runtime: Runtime, features: ImageFeatures, classifier: Classifier, discovery: Discovery, settings: Settings
) -> Discovery:
    """Add the trials. A confounder that is used moves ahead of the other causes, whatever its errors on val."""
    if not (classifier.backbone and settings.edits.images and any(one.tells for one in discovery.causes)):
        return discovery
    # The table's order is random, and the edits were fitted without the classifier's answers.
    rows, backbone = StoredClasses(features, features.val, settings.seed).rows_of(None), classifier.backbone
    examples, untested = features.examples(rows), list[Skipped]()
    with runtime.progress.stage("edit", "Editing the causes in and out"):
        planned = _plans(features, rows, examples, backbone, discovery, settings, untested)
        plans = list(islice((one for one in planned if min(map(len, one.ways)) >= MIN_MEMBERS), _MOST_EDITED))
        wanted = [
            (Edited(backbone, plan.edit, plan.key, add), rows[at])
            for plan in plans
            for add, at in zip(BOTH_WAYS, plan.ways, strict=True)
        ]
        edited = iter(extract_edited(runtime, features.table, wanted) if wanted else ())
        trials = {
            plan.place: _trial(plan, [next(edited) for _ in BOTH_WAYS], features, rows, examples, discovery, settings)
            for plan in plans
        }
    first = {at for at, one in trials.items() if one.use.used and discovery.causes[at].is_confounder}
    order = sorted(range(len(discovery.causes)), key=lambda at: at not in first)
    return replace(
        discovery,
        key=digest(discovery.key, order, [(at, one.key, one.use.used) for at, one in trials.items()]),
        causes=tuple(discovery.causes[at] for at in order),
        trials={order.index(at): one for at, one in trials.items()},
        untested=tuple(untested[:1]),
    )


def _plans(
    features: ImageFeatures,
    rows: Ints,
    examples: Examples,
    backbone: Backbone,
    discovery: Discovery,
    settings: Settings,
    untested: list[Skipped],
) -> Iterator[_Plan]:
    """A confounder has its own edit. Words that may be about the background are tested by swapping that."""
    for place, cause in enumerate(discovery.causes):
        if cause.tells is None:
            continue
        members, label, count = cause.attribute.rule.holds(examples.observed), cause.tells.label, settings.edits.images
        if cause.is_confounder:
            if edit := discovery.survey.confounders[int(cause.attribute.rule.key)].edit:
                key = digest(discovery.survey.key, cause.confounder)
                yield _Plan(place, edit, key, label, _recipients(examples, members, label, count))
        elif _may_be_background(cause) and (name := settings.edits.segmenter):
            try:
                with load_errors(f"The segmenter {name} does not load"):
                    name = pinned(name)
                segmenter(name)
            except InputError as error:
                untested.append(Skipped(what="Edits of the background", why=str(error)))
                continue
            donors = read_donors(
                features.table, rows[::-1], members[::-1], label, backbone.preprocessing, _BACKGROUND_DONORS
            )
            edit = Edit((Step(Background(name, donors), True, ("", "")),))
            ways = _recipients(examples, members, label, round(count * _BACKGROUND_SHARE))
            yield _Plan(place, edit, digest(name, *vars(donors).values()), label, ways)


def _may_be_background(cause: Cause) -> bool:
    description = cause.attribute.description
    return bool(description and description.hypothesis.background and cause.attribute.rule.weight is not None)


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
