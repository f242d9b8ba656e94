"""When `auto` goes on from a new head to training a confounder out of the backbone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair.edited import editable, enough_of, train_out
from ladder_ray.auditing.repair.retraining import held_out_rows
from ladder_ray.auditing.repair.training_set import to_remove
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import cause_id
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.network_jobs import check_adaptable
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.repairs.backbone.cost import minutes_to_train
from ladder_ray.run.findings import Offer
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.unpack import unpack

_STILL_TURNED = 0.1  # the share of the edited images that a head may get wrong, and be enough
_SIZED = 1000  # images whose size stands for that of all


def beyond_the_head(
    runtime: Runtime,
    data: Data,
    features: ImageFeatures,
    classifier: Classifier,
    discovery: Discovery,
    head: RepairedModel,
    settings: Settings,
) -> RepairedModel:
    """Train the backbone if a confounder is used, `head` is not enough, and it is safe and quick. Else keep `head`."""
    chosen, backbone = settings.repair, classifier.backbone
    places = [at for at in editable(discovery, chosen) if discovery.used(at)]
    if not (places and backbone) or _is_enough(runtime, features, backbone, head.outcome.heads, discovery, places):
        return head
    try:
        check_adaptable(classifier, lora=True)
        held_out_rows(features, settings.seed)
    except InputError as error:
        return _warned(head, f"A new head is not enough, but the backbone cannot be trained. {error}")
    # A spot, a haze or a hue may be the disease itself, and an edit of it would turn the answers just the same.
    sure = [at for at in places if discovery.evidence.get(at) or cause_id(at) in chosen.forbid]
    removed = to_remove(discovery, chosen) if head.outcome.method == "adjusted" else set()
    minutes = _minutes(runtime, features, backbone, settings)
    if not sure:
        why = "nothing shows that the class can be told without it"
    elif removed - set(sure):
        why = "that would undo what the new head does about other causes"
    elif minutes > chosen.minutes:
        why = "it would take longer than repair.minutes allows"
    else:
        return _attempted(runtime, data, features, classifier, discovery, sure, head, settings)
    return replace(head, offer=Offer(causes=tuple(map(cause_id, places)), minutes=minutes, why=why))


def _is_enough(
    runtime: Runtime,
    features: ImageFeatures,
    backbone: Backbone,
    heads: Heads,
    discovery: Discovery,
    places: Sequence[int],
) -> bool:
    """Whether a head is right on nearly all the edited images, as the classifier was on all before the edit."""
    for trial in (discovery.trials[at] for at in places):
        for add, way in zip(BOTH_WAYS, trial.use.ways, strict=True):
            ((edited, _),) = extract_edited(
                runtime, features.table, [(Edited(backbone, trial.edit, trial.key, add), way.rows)]
            )
            labels = features.table.labels[way.rows]
            if heads.margins_and_errors(edited, labels)[1].mean() > _STILL_TURNED:
                return False
    return True


def _minutes(runtime: Runtime, features: ImageFeatures, backbone: Backbone, settings: Settings) -> float:
    trained, sides = settings.lora.edited_images, features.observed(features.val[:_SIZED]).properties["size"]
    images = (trained, len(features.table) + trained // 2, float(np.mean(sides**2)))
    return minutes_to_train(backbone.hooked(), backbone.preprocessing.input_size, *images, runtime.cluster.gpus)


def _attempted(
    runtime: Runtime,
    data: Data,
    features: ImageFeatures,
    classifier: Classifier,
    discovery: Discovery,
    places: Sequence[int],
    head: RepairedModel,
    settings: Settings,
) -> RepairedModel:
    """The audit is whole without this, so no failure ends it. An error may hold a path, which a warning may not."""
    train: Table | None = None
    warnings = []
    try:
        if listed := data.with_train().train(classifier.classes):
            listed = unpack(enough_of(listed, settings), runtime.out.stages, runtime.progress)
            train = with_fingerprints(listed, runtime.out.stages, runtime.executor(0), features.table.decoding)
    except InputError as error:
        runtime.progress.say(str(error))
        warnings.append("The train images could not be read, so the backbone had only val to learn from.")
    try:
        return _warned(train_out(runtime, train, features, classifier, discovery, places, settings, head), *warnings)
    except LadderError as error:
        runtime.progress.say(str(error))
        return _warned(head, "Training the backbone failed. To see why, run `ladder repair RUN --method edited-lora`.")


def _warned(model: RepairedModel, *warnings: str) -> RepairedModel:
    return replace(model, warnings=(*model.warnings, *warnings))
