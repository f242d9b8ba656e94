"""The repair `edited-lora`: train the backbone on images with a confounder edited in and out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.groups import Source, column_of
from ladder_ray.auditing.repair.lora import adapted, choose_layers
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.auditing.repair.retraining import as_named, files_of, held_out_rows, learnt, rerun, sources_of
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.data.table import Table
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.network_jobs import EditedFiles
from ladder_ray.models.backbone import Backbone
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.backbone.lora import Targets, loss_weights
from ladder_ray.repairs.judge import Candidate, Guard, Judge, choose
from ladder_ray.repairs.select import RepairOutcome

_METHOD = "edited-lora"
_MOST_JUDGED = 1000  # held-out images, each of which is edited and run by both networks
_REPEATS, _REAL = 3, 0.8  # of an image that breaks a pattern, and how often it is unedited; chosen by trial
_MOST_COST = 0.15  # of balanced accuracy on real images, past which what was trained out may be the class itself
_MOST_EPOCHS = 12  # over few images, after which they would only be learnt by heart


def editable(problem: Problem) -> list[Cause]:
    """The confounders and the dials that give a class away and have an edit, unless the user calls them fair."""
    return [cause for cause in problem.causes if cause.tells and cause.trial and not cause.attribute.description]


def causes_to_train_out(problem: Problem) -> list[Cause]:
    """For a user who names the method: those that are used or forbidden or, failing that, those that may be used."""
    causes = editable(problem)
    if others := {cause.id for cause in problem.causes if cause.mark == "forbid"} - {cause.id for cause in causes}:
        raise InputError(f'{_METHOD} has no edit of {min(others)}, which repair.forbid names. Use "auto" for that.')
    chosen = [cause for cause in causes if cause.used or cause.mark == "forbid"]
    if chosen := chosen or [cause for cause in causes if cause.used is None]:
        return chosen
    raise InputError(
        f"The method {_METHOD} trains out a mark, a colour cast, blur or noise, and this audit found none that the "
        "classifier may use. Leave repair.method as auto."
    )


def train_out(
    problem: Problem, causes: Sequence[Cause], train: Table | None, rival: RepairedModel | None = None
) -> RepairedModel:
    """Train the causes out. A `rival` is the head that `auto` has chosen, and is kept unless this is clearly better."""
    features, settings = problem.features, problem.settings
    table, held_out = features.table, held_out_rows(features, settings.seed)
    if train:
        train = train.take(np.flatnonzero(~train.fingerprints.isin(table.fingerprints)))
    val, *others = sources_of(problem, train, held_out, {})
    room = max(settings.lora.edited_images - sum(len(source.rows) for source in others), 2)
    sources = [Source(features, val.rows[uniform_sample(table.labels[val.rows], room, None)]), *others]
    backbone, layers, how = _trained(problem, sources, causes)
    model = rerun(problem, backbone, sources, held_out)
    with problem.runtime.progress.stage("judge", "Judging it on held-out images"):
        rows = held_out[uniform_sample(table.labels[held_out], _MOST_JUDGED, None)]
        judge, old, new = _judged(problem, rows, model, causes)
    margins = model.outcome.heads.predict(new, judge.labels).margins
    candidates = [Candidate(_METHOD, margins, "better") if rival else as_named(_METHOD, margins, settings.repair)]
    if rival and rival.outcome.method != "none":
        candidates.insert(
            0, Candidate(rival.outcome.method, rival.outcome.heads.predict(old, judge.labels).margins, "nothing")
        )
    choice = choose(features.head.predict(old, judge.labels).margins, candidates, judge)
    if rival and choice.method != _METHOD:
        account = (
            f"{rival.outcome.account} Training the backbone on edited images {choice.objections[_METHOD]}. "
            f"To have it all the same, run `ladder repair RUN --method {_METHOD}`."
        )
        return replace(rival, outcome=replace(rival.outcome, account=account))
    account = (
        f"The head and low-rank adapters were trained on {learnt(sources)}, with the attributes below edited in and "
        f"out at random. The adapters were merged into {how}."
    )
    names = tuple(cause.name(problem.task.classes) for cause in causes)
    outcome = RepairOutcome(_METHOD, model.outcome.heads, account, names, choice.accuracies, choice.refusal)
    return replace(model, outcome=outcome, layers=layers, removed=frozenset(cause.id for cause in causes))


def _members(cause: Cause, sources: Sequence[Source]) -> Bools:
    scorer = cause.attribute.scorer
    return np.concatenate([scorer.holds(features.observed(rows)) for features, rows in sources])


def _trained(
    problem: Problem, sources: Sequence[Source], causes: Sequence[Cause]
) -> tuple[Backbone, tuple[Layer, ...], str]:
    backbone, settings = problem.classifier.network, problem.settings
    trials, labels = [cause.trial for cause in causes if cause.trial], column_of(sources, "labels")
    edits, members = [trial.edit for trial in trials], np.stack([_members(cause, sources) for cause in causes])
    files = vars(files_of(sources, backbone))
    images = EditedFiles(**files, edits=edits, members=members, unedited=np.zeros(len(labels)), seed=settings.seed)
    key = (column_of(sources, "fingerprints"), members, [trial.key for trial in trials])
    # For the layers' importance, the weak images are those that an edit has set against their class's pattern.
    weak, usual = (
        np.arange(len(labels)) % 2 == 0,
        np.stack([labels == cause.tells.label for cause in causes if cause.tells]),
    )
    fixed = replace(images, wanted=usual != weak)
    layers, how = choose_layers(problem, fixed, key, labels, weak[: len(sources[0].rows)])
    if not all(edit.is_local for edit in edits):
        images, rows = _with_real_exceptions(images, (members != usual).any(axis=0))
        labels = labels[rows]
    # There is no auxiliary head, since it would teach the features to keep the very thing that they are to lose.
    epochs = int(np.clip(round(settings.lora.edited_images / len(labels)), 1, _MOST_EPOCHS))
    lora = settings.lora.model_copy(update={"epochs": epochs, "subgroup_weight": 0})
    targets = Targets(labels, labels, loss_weights(labels, np.zeros(len(labels), bool)))
    return adapted(problem, images, key, layers, targets, lora), layers, how


def _with_real_exceptions(images: EditedFiles, breaking: Bools) -> tuple[EditedFiles, Ints]:
    """A sharpened image is not quite a sharp one, so the few real images that break a pattern are shown more, mostly
    as they are, with about as many real ones that follow it. Return the images, and the row that each was.
    """
    rows = np.repeat(np.arange(len(breaking)), np.where(breaking & (breaking.mean() < 1 / 4), _REPEATS, 1))
    share = breaking[rows].mean()
    unedited = _REAL * np.where(breaking[rows], 1, min(share / max(1 - share, 1e-9), 1))
    return replace(images, paths=images.paths[rows], members=images.members[:, rows], unedited=unedited), rows


def _judged(
    problem: Problem, rows: Ints, model: RepairedModel, causes: Sequence[Cause]
) -> tuple[Judge, Floats, Floats]:
    """Edit a copy of each image that follows a pattern, to break it. Return also the old features and the new."""
    features, original, copies = problem.features, problem.classifier.network, list[tuple[Edited, Ints]]()
    table, breaking = features.table, np.zeros(len(rows), bool)
    for cause in causes:
        trial, members = cause.trial, _members(cause, [Source(features, rows)])
        assert trial
        assert cause.tells
        following = members == (table.labels[rows] == cause.tells.label)
        ways = ((add, rows[following & (members != add)]) for add in BOTH_WAYS)
        copies += ((Edited(original, trial.edit, trial.key, add), some) for add, some in ways if len(some))
        breaking |= ~following
    assert model.backbone
    both = [*copies, *((replace(source, backbone=model.backbone), some) for source, some in copies)]
    edited = [one[0] for one in extract_edited(problem.runtime, table, both)]
    old = np.vstack([features.shards.read("vector", rows), *edited[: len(copies)]])
    new = np.vstack([model.shards.read("vector", rows), *edited[len(copies) :]])
    every = np.concatenate([rows, *(some for _, some in copies)])
    labels, real = table.labels[every], np.arange(len(every)) < len(rows)
    # An edit is only a likeness, so the real images that break the pattern must not lose by it.
    guards = [
        Guard(np.pad(breaking, (0, len(every) - len(rows))), -1e-9, "lost on the real images that break the pattern")
    ]
    if not all(cause.mark == "forbid" or (cause.trial and cause.trial.edit.is_at_the_edge) for cause in causes):
        guards.append(Guard(real, -_MOST_COST, "cost too much on the real ones"))
    groups = every if table.groups is None else table.groups[every]  # a copy counts as one with its image
    return Judge(labels, groups, 1 / np.bincount(labels)[labels], tuple(guards)), old, new
