"""The repair `edited-lora`: train the backbone on images with a confounder edited in and out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair.groups import Source, column_of
from ladder_ray.auditing.repair.lora import adapted, choose_layers
from ladder_ray.auditing.repair.retraining import files_of, held_out_rows, learnt, rerun, sources_of
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError, WorseRepairError
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import RepairSettings, Settings
from ladder_ray.core.slices import cause_id
from ladder_ray.core.splits import random_stream
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.network_jobs import EditedFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.backbone.judging import EditedJudge
from ladder_ray.repairs.backbone.lora import Targets, loss_weights
from ladder_ray.repairs.select import RepairOutcome

_METHOD = "edited-lora"
_MOST_JUDGED = 1000  # held-out images, each of which is edited and run by both networks
_REPEATS, _REAL = 3, 0.8  # of an image that breaks a pattern, and how often it is unedited; chosen by trial
_MOST_EPOCHS = 12  # over few images, after which they would only be learnt by heart


def editable(discovery: Discovery, settings: RepairSettings) -> list[int]:
    """The places of the confounders that have an edit, and that the user has not called fair."""
    places = sorted(discovery.trials)
    return [at for at in places if discovery.causes[at].is_confounder and cause_id(at) not in settings.fair]


def causes_to_train_out(discovery: Discovery, settings: RepairSettings) -> list[int]:
    """For a user who names the method: those that are used or forbidden or, failing that, those that may be used."""
    places = editable(discovery, settings)
    if others := sorted({*settings.forbid} - {*map(cause_id, places)}):
        raise InputError(f'{_METHOD} has no edit of {others[0]}, which repair.forbid names. Use "auto" for that.')
    chosen = [at for at in places if discovery.used(at) or cause_id(at) in settings.forbid]
    if chosen := chosen or [at for at in places if discovery.used(at) is None]:
        return chosen
    raise InputError(
        f"The method {_METHOD} trains out a mark, a colour cast, blur or noise, and this audit found none that the "
        "classifier may use. Leave repair.method as auto."
    )


def enough_of(train: Table, settings: Settings) -> Table:
    rng = random_stream(settings.seed, "train images")
    return train.take(uniform_sample(train.labels, settings.lora.edited_images // 2, rng))


def train_out(
    runtime: Runtime,
    train: Table | None,
    features: ImageFeatures,
    classifier: Classifier,
    discovery: Discovery,
    places: Sequence[int],
    settings: Settings,
    rival: RepairedModel | None = None,
) -> RepairedModel:
    """Train the causes at `places` out. It has to beat a `rival` clearly, and else must not trail the classifier."""
    original, table, held_out = classifier.network, features.table, held_out_rows(features, settings.seed)
    if train:
        train, audited = enough_of(train, settings), set(table.fingerprints)
        train = train.take(np.flatnonzero([one not in audited for one in train.fingerprints]))
    val, *others = sources_of(runtime, train, features, held_out, original, {}, discovery.survey, settings)
    room = max(settings.lora.edited_images - sum(len(one.rows) for one in others), 2)
    sources = [Source(features, val.rows[uniform_sample(table.labels[val.rows], room, None)]), *others]
    backbone, layers, how = _trained(runtime, original, sources, discovery, places, settings)
    model = rerun(runtime, backbone, sources, held_out, classifier, settings)
    with runtime.progress.stage("judge", "Judging it on held-out images"):
        rows = held_out[uniform_sample(table.labels[held_out], _MOST_JUDGED, None)]
        judge, old, new = _judged(runtime, Source(features, rows), original, model, discovery, places)

    def right(heads: Heads, vectors: Floats) -> Bools:
        return ~heads.margins_and_errors(vectors, judge.labels)[1]

    tried = {"none": right(features.head, old)}
    tried |= {rival.outcome.method: right(rival.outcome.heads, old)} if rival else {}
    tried[_METHOD] = right(model.outcome.heads, new)
    considered = {name: judge.accuracy(one) for name, one in tried.items()}
    at_any_cost = all(
        discovery.trials[at].edit.is_at_the_edge or cause_id(at) in settings.repair.forbid for at in places
    )
    if rival and not judge.prefers(tried[_METHOD], tried[rival.outcome.method], tried["none"], at_any_cost=at_any_cost):
        account = (
            f"{rival.outcome.account} Training the backbone on edited images did no better, or cost too "
            f"much on the real ones. To have it all the same, run `ladder repair RUN --method {_METHOD}`."
        )
        return replace(rival, outcome=replace(rival.outcome, account=account))
    if considered[_METHOD] < considered["none"] and not settings.repair.allow_worse:
        raise WorseRepairError(_METHOD, considered[_METHOD], considered["none"])
    account = (
        f"The head and low-rank adapters were trained on {learnt(sources)}, with the attributes below edited in and "
        f"out at random. The adapters were merged into {how}."
    )
    names = tuple(discovery.causes[at].name(classifier.classes.names) for at in places)
    return replace(
        model, outcome=RepairOutcome(_METHOD, model.outcome.heads, account, names, considered), layers=layers
    )


def _members(discovery: Discovery, place: int, sources: Sequence[Source]) -> Bools:
    key = discovery.causes[place].attribute.rule.key
    return np.concatenate([features.confounders[key][rows] > 0 for features, rows in sources])


def _trained(
    runtime: Runtime,
    backbone: Backbone,
    sources: Sequence[Source],
    discovery: Discovery,
    places: Sequence[int],
    settings: Settings,
) -> tuple[Backbone, tuple[Layer, ...], str]:
    trials, labels = [discovery.trials[at] for at in places], column_of(sources, "labels")
    edits, members = [one.edit for one in trials], np.stack([_members(discovery, at, sources) for at in places])
    files = vars(files_of(sources, backbone))
    images = EditedFiles(**files, edits=edits, members=members, unedited=np.zeros(len(labels)), seed=settings.seed)
    key = (column_of(sources, "fingerprints"), members, [one.key for one in trials])
    # For the layers' importance, the weak images are those that an edit has set against their class's pattern.
    weak, usual = np.arange(len(labels)) % 2 == 0, np.stack([labels == one.label for one in trials])
    fixed = replace(images, wanted=usual != weak)
    layers, how = choose_layers(runtime, backbone, fixed, key, labels, weak[: len(sources[0].rows)], settings)
    if not all(edit.is_local for edit in edits):
        images, rows = _with_real_exceptions(images, (members != usual).any(axis=0))
        labels = labels[rows]
    # There is no auxiliary head, since it would teach the features to keep the very thing that they are to lose.
    epochs = int(np.clip(round(settings.lora.edited_images / len(labels)), 1, _MOST_EPOCHS))
    lora = settings.lora.model_copy(update={"epochs": epochs, "subgroup_weight": 0})
    targets = Targets(labels, labels, loss_weights(labels, np.zeros(len(labels), bool)))
    return adapted(runtime, backbone, images, key, layers, targets, lora, settings.seed), layers, how


def _with_real_exceptions(images: EditedFiles, breaking: Bools) -> tuple[EditedFiles, Ints]:
    """A sharpened image is not quite a sharp one, so the few real images that break a pattern are shown more, mostly
    as they are, with about as many real ones that follow it. Return the images, and the row that each was.
    """
    rows = np.repeat(np.arange(len(breaking)), np.where(breaking & (breaking.mean() < 1 / 4), _REPEATS, 1))
    share = breaking[rows].mean()
    unedited = _REAL * np.where(breaking[rows], 1, min(share / max(1 - share, 1e-9), 1))
    return replace(images, paths=images.paths[rows], members=images.members[:, rows], unedited=unedited), rows


def _judged(
    runtime: Runtime,
    held_out: Source,
    original: Backbone,
    model: RepairedModel,
    discovery: Discovery,
    places: Sequence[int],
) -> tuple[EditedJudge, Floats, Floats]:
    """Edit a copy of each image that follows a pattern, to break it. Return also the old features and the new."""
    (features, rows), copies = held_out, list[tuple[Edited, Ints]]()
    table, breaking = features.table, np.zeros(len(rows), bool)
    for at in places:
        trial, members = discovery.trials[at], _members(discovery, at, [held_out])
        following = members == (table.labels[rows] == trial.label)
        ways = ((add, rows[following & (members != add)]) for add in BOTH_WAYS)
        copies += ((Edited(original, trial.edit, trial.key, add), some) for add, some in ways if len(some))
        breaking |= ~following
    assert model.backbone
    both = [*copies, *((replace(source, backbone=model.backbone), some) for source, some in copies)]
    edited = [one[0] for one in extract_edited(runtime, table, both)]
    old = np.vstack([features.shards.read("vector", rows), *edited[: len(copies)]])
    new = np.vstack([model.shards.read("vector", rows), *edited[len(copies) :]])
    every = np.concatenate([rows, *(some for _, some in copies)])
    groups, real = every if table.groups is None else table.groups[every], np.arange(len(every)) < len(rows)
    return EditedJudge(table.labels[every], groups, real, np.r_[breaking, ~real[len(rows) :]]), old, new
