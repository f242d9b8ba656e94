"""Stage: repair the classifier, by a new head or by training its backbone."""

from dataclasses import replace
from functools import partial

from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline.records import AuxiliaryModels, Discovery, Output, RepairedModel
from ladder_ray.pipeline.repair.backbone import repair_backbone
from ladder_ray.pipeline.repair.edited import causes_to_train_out, train_out
from ladder_ray.pipeline.repair.escalation import beyond_the_head
from ladder_ray.pipeline.repair.head import repair_head
from ladder_ray.pipeline.repair.rules import cause_rules
from ladder_ray.pipeline.repair.training_set import rows_to_learn, training_set, without_fair_slices


def repair(
    runtime: Runtime,
    data: Data,
    train: Table | None,
    output: Output,
    models: AuxiliaryModels,
    discovery: Discovery,
    settings: Settings,
) -> RepairedModel:
    """Raises `WorseRepairError` if a method that the user named does worse than the classifier on held-out val."""
    repaired = _by_method(runtime, data, train, output, models, discovery, settings)
    rules = cause_rules(output.features, repaired.shards, discovery.causes, settings.seed)
    return replace(repaired, cause_rules=tuple(rules))


def _by_method(
    runtime: Runtime,
    data: Data,
    train: Table | None,
    output: Output,
    models: AuxiliaryModels,
    discovery: Discovery,
    settings: Settings,
) -> RepairedModel:
    features, classifier = output.features, output.classifier
    discovery = without_fair_slices(discovery, settings.repair)
    chosen, findings, rng = settings.repair, discovery.findings, random_stream(settings.seed, "repair")
    rows = rows_to_learn(features, discovery, chosen.max_images, rng)
    classes = classifier.classes.names
    if chosen.method == "lora" and not any(one.status == "confirmed" for one in findings):  # it has nothing to work on
        chosen = chosen.model_copy(update={"method": "auto"})
        settings = settings.model_copy(update={"repair": chosen})
    build = partial(training_set, features, rows, discovery, classes, models.encoder, chosen, rng)
    if chosen.method == "edited-lora":
        places = causes_to_train_out(discovery, chosen)
        return train_out(runtime, train, features, classifier, discovery, places, settings)
    if chosen.changes_backbone:
        return repair_backbone(
            runtime, data, train, features, classifier, models.surrogates, discovery, rows, build, settings
        )
    head = repair_head(runtime, data, features, classifier, discovery, rows, build, settings)
    if chosen.method != "auto":
        return head
    return beyond_the_head(runtime, data, features, classifier, discovery, head, settings)
