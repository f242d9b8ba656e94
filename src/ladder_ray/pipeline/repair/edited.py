"""The repair `edited-lora`, which trains a confounder out of the backbone, and when `auto` takes it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import joblib
import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError, LadderError, WorseRepairError
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import RepairSettings, Settings
from ladder_ray.core.slices import cause_id
from ladder_ray.core.splits import random_stream
from ladder_ray.core.statistics import paired_interval
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.network_jobs import EditedFiles, check_adaptable
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.pipeline.records import Discovery, RepairedModel
from ladder_ray.pipeline.repair.groups import Source, column_of
from ladder_ray.pipeline.repair.lora import adapted, choose_layers
from ladder_ray.pipeline.repair.retraining import files_of, held_out_rows, learnt, rerun, sources_of
from ladder_ray.repairs.backbone.cost import minutes_to_train
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.backbone.lora import Targets, loss_weights
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.store.findings import Offer
from ladder_ray.store.fingerprints import with_fingerprints
from ladder_ray.store.unpack import unpack

_METHOD = "edited-lora"
_MOST_JUDGED = 1000  # held-out images, each of which is edited and run by both networks
_REPEATS, _REAL = 3, 0.8  # of an image that breaks a pattern, and how often it is unedited; chosen by trial
_MOST_EPOCHS = 12  # over few images, after which they would only be learnt by heart


def named_causes(discovery: Discovery, settings: RepairSettings) -> list[int]:
    """For a user who names the method: the confounders that have an edit, unless they are fair or unused."""
    if places := [
        at
        for at in _editable(discovery, settings)
        if discovery.used(at) is not False or cause_id(at) in settings.forbid
    ]:
        return places
    raise InputError(
        f"The method {_METHOD} trains out a mark, a colour cast, blur or noise, and this audit found none that the "
        "classifier may use. Leave repair.method as auto."
    )


def _editable(discovery: Discovery, settings: RepairSettings) -> Iterator[int]:
    places = sorted(discovery.trials)
    return (at for at in places if discovery.causes[at].is_confounder and cause_id(at) not in settings.fair)


def beyond_the_head(
    runtime: Runtime,
    data: Data,
    features: ImageFeatures,
    classifier: Classifier,
    discovery: Discovery,
    head: RepairedModel,
    settings: Settings,
) -> RepairedModel:
    """`auto`: train the backbone if a confounder is used, `head` is not enough, and there is time. Else keep `head`."""
    chosen, backbone = settings.repair, classifier.backbone
    places = [at for at in _editable(discovery, chosen) if discovery.used(at)]
    if not (places and backbone) or _is_enough(
        runtime, features, backbone, head.outcome.heads, discovery, places, settings
    ):
        return head
    try:
        check_adaptable(classifier, lora=True)
        held_out_rows(features, settings.seed)
    except InputError as error:
        return _with_note(head, f"The backbone could not be trained too. {error}")
    trained = min(settings.lora.edited_images, _MOST_EPOCHS * (len(features.val) + len(data.rows_in("train"))))
    run = len(features.table) + min(trained, len(data.rows_in("train")))
    hardware = (joblib.cpu_count(), runtime.cluster.gpus)
    minutes = minutes_to_train(backbone.hooked(), backbone.preprocessing.input_size, trained, run, *hardware)
    # A haze or a hue may be the disease itself. That it is not, only real images that break its pattern can show.
    sure = [
        at
        for at in places
        if discovery.trials[at].edit.is_local
        or discovery.causes[at].weak(discovery.findings)
        or cause_id(at) in chosen.forbid
    ]
    if sure and minutes <= chosen.minutes:
        train, note = _train_images(runtime, data, features.table, classifier, settings)
        try:
            return _with_note(train_out(runtime, train, features, classifier, discovery, sure, settings, head), note)
        except LadderError as error:  # the user asked for an audit, which is complete without it
            return _with_note(head, f"Training the backbone failed, so it is as it was. {error}")
    why = "it would take longer than repair.minutes allows" if sure else "no real image shows that it misleads"
    return replace(head, offer=Offer(causes=tuple(map(cause_id, places)), minutes=minutes, why=why))


def _with_note(model: RepairedModel, note: str) -> RepairedModel:
    return replace(model, warnings=(*model.warnings, note)) if note else model


def _is_enough(
    runtime: Runtime,
    features: ImageFeatures,
    backbone: Backbone,
    heads: Heads,
    discovery: Discovery,
    places: Sequence[int],
    settings: Settings,
) -> bool:
    """Whether the edits turn hardly more of a head's answers than their shams did of the classifier's."""
    for trial in (discovery.trials[at] for at in places):
        ways = trial.use.ways
        wanted = [
            (Edited(backbone, trial.edit, trial.key, add), way.rows) for add, way in zip(BOTH_WAYS, ways, strict=True)
        ]
        for way, (edited, _) in zip(ways, extract_edited(runtime, features.table, wanted), strict=True):
            wrong = heads.margins_and_errors(edited, features.table.labels[way.rows])[1]
            if wrong.mean() > way.turned[1].mean() + 2 * settings.confirm.min_gap:
                return False
    return True


def _train_images(
    runtime: Runtime, data: Data, audited: Table, classifier: Classifier, settings: Settings
) -> tuple[Table | None, str]:
    """The audit itself needed none of them, so if they cannot be had it goes on without, and says why."""
    try:
        if train := data.train(classifier.classes):
            train = unpack(_enough_of(train, settings), runtime.out.stages, runtime.progress)
            return with_fingerprints(train, runtime.out.stages, runtime.executor(0), audited.bit_depth), ""
    except InputError as error:
        return None, f"The backbone was trained without the train images. {error}"
    return None, ""


def _enough_of(train: Table, settings: Settings) -> Table:
    order = random_stream(settings.seed, "train images").permutation(len(train))
    return train.take(np.sort(order[: settings.lora.edited_images]))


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
    original, held_out = classifier.network, held_out_rows(features, settings.seed)
    if train:
        train = _enough_of(train, settings)
        train = train.take(
            np.flatnonzero(~np.isin(train.fingerprints.astype(str), features.table.fingerprints.astype(str)))
        )
    sources = sources_of(runtime, train, features, held_out, original, {}, discovery.survey, settings)
    sources[0] = sources[0]._replace(rows=sources[0].rows[: settings.lora.edited_images])
    backbone, layers, how = _trained(runtime, original, sources, discovery, places, settings)
    model = rerun(runtime, backbone, sources, held_out, classifier, discovery.findings, settings)
    rivals = {"none": features.head} | ({rival.outcome.method: rival.outcome.heads} if rival else {})
    with runtime.progress.stage("judge", "Judging it on held-out images"):
        judged = _Judged(runtime, features, original, model, held_out[:_MOST_JUDGED], discovery, places)
    right, own = (
        {name: judged.right(heads) for name, heads in rivals.items()},
        judged.right(model.outcome.heads, new=True),
    )
    considered = {name: float(one.mean()) for name, one in (right | {_METHOD: own}).items()}
    if rival and not judged.wins(own, right[rival.outcome.method], right["none"]):
        account = f"{rival.outcome.account} Training the backbone on edited images did not do clearly better."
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
    trials, lora = [discovery.trials[at] for at in places], settings.lora
    labels, members = column_of(sources, "labels"), np.stack([_members(discovery, at, sources) for at in places])
    edits, files = [one.edit for one in trials], files_of(sources, backbone)
    images = EditedFiles(
        **vars(files), edits=edits, members=members, unedited=np.zeros(len(labels)), seed=settings.seed
    )
    key = (column_of(sources, "fingerprints"), members, [one.key for one in trials])
    # For the layers' importance, the weak images are those that an edit has set against their class's pattern.
    weak, following = np.arange(len(labels)) % 2 == 0, np.stack([labels == one.label for one in trials])
    fixed = replace(images, wanted=following != weak)
    layers, how = choose_layers(runtime, backbone, fixed, key, labels, weak[: len(sources[0].rows)], settings)
    if not all(edit.is_local for edit in edits):
        images, rows = _with_real_exceptions(images, (members != following).any(axis=0))
        labels = labels[rows]
    # There is no auxiliary head, since it would teach the features to keep the very thing that they are to lose.
    epochs = min(math.ceil(lora.edited_images / len(labels)), _MOST_EPOCHS)
    lora = lora.model_copy(update={"epochs": epochs, "subgroup_weight": 0})
    weights = (
        loss_weights(labels, np.zeros(len(labels), bool)) if settings.repair.priors == "equal" else np.ones(len(labels))
    )
    return (
        adapted(runtime, backbone, images, key, layers, Targets(labels, labels, weights), lora, settings.seed),
        layers,
        how,
    )


def _with_real_exceptions(images: EditedFiles, breaking: Bools) -> tuple[EditedFiles, Ints]:
    """A sharpened image is not quite a sharp one, so the few real images that break a pattern are shown more, mostly
    as they are, with about as many real ones that follow it. Return the images, and the row that each was.
    """
    rows = np.repeat(np.arange(len(breaking)), np.where(breaking & (breaking.mean() < 1 / 4), _REPEATS, 1))
    share = breaking[rows].mean()
    unedited = _REAL * np.where(breaking[rows], 1, min(share / max(1 - share, 1e-9), 1))
    return replace(images, paths=images.paths[rows], members=images.members[:, rows], unedited=unedited), rows


class _Judged:
    """The held-out images as they are, and a copy of each that follows a pattern, edited to break it."""

    def __init__(
        self,
        runtime: Runtime,
        features: ImageFeatures,
        original: Backbone,
        model: RepairedModel,
        rows: Ints,
        discovery: Discovery,
        places: Sequence[int],
    ) -> None:
        table, copies, self._breaking = features.table, list[tuple[Edited, Ints]](), np.zeros(len(rows), bool)
        for at in places:
            trial, members = discovery.trials[at], _members(discovery, at, [Source(features, rows)])
            following = members == (table.labels[rows] == trial.label)
            ways = ((add, rows[following & (members != add)]) for add in BOTH_WAYS)
            copies += ((Edited(original, trial.edit, trial.key, add), some) for add, some in ways if len(some))
            self._breaking |= ~following
        assert model.backbone
        both = [*copies, *((replace(source, backbone=model.backbone), some) for source, some in copies)]
        edited = [one[0] for one in extract_edited(runtime, table, both)]
        self._features: list[Floats] = [
            np.vstack([shards.read("vector", rows), *some])
            for shards, some in ((features.shards, edited[: len(copies)]), (model.shards, edited[len(copies) :]))
        ]
        every = np.concatenate([rows, *(some for _, some in copies)])
        self._labels, self._groups = table.labels[every], every if table.groups is None else table.groups[every]

    def right(self, heads: Heads, *, new: bool = False) -> Bools:
        return ~heads.margins_and_errors(self._features[new], self._labels)[1]

    def wins(self, own: Bools, rival: Bools, original: Bools) -> bool:
        """An edit is only a likeness, so the real images that break the pattern must not lose by it either.

        A new head has learnt from those, so they are compared with the classifier.
        """
        real = np.flatnonzero(self._breaking)
        ahead = paired_interval(own.astype(float) - rival, np.unique(self._groups, return_inverse=True)[1])[0] > 0
        return bool(ahead and own[real].sum() >= original[real].sum())
