"""Stage: repair the classifier, by a new head or by training its backbone."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from ladder_ray.auditing.records import AuxiliaryModels, Discovery, Output, RepairedModel
from ladder_ray.auditing.repair.backbone import repair_backbone
from ladder_ray.auditing.repair.edited import causes_to_train_out, train_out
from ladder_ray.auditing.repair.escalation import beyond_the_head
from ladder_ray.auditing.repair.head import repair_head
from ladder_ray.auditing.repair.rules import bundle_rules, cause_rules
from ladder_ray.auditing.repair.training_set import mislabelled, rows_to_learn, training_set, without_fair_slices
from ladder_ray.auditing.repair.withheld import with_what_was_withheld
from ladder_ray.core.settings import RepairSettings, Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.runtime import Runtime
from ladder_ray.repairs.training_set import TrainingSet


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
    features, classifier, chosen = output.features, output.classifier, settings.repair
    findings = discovery.findings  # the bundle flags a fair cause's slices too
    discovery, rng = without_fair_slices(discovery, chosen), random_stream(settings.seed, "repair")
    rows = rows_to_learn(features, discovery, chosen.max_images, rng)
    if chosen.method == "lora" and not any(one.status == "confirmed" for one in discovery.findings):
        chosen = chosen.model_copy(update={"method": "auto"})  # LoRA has nothing to work on
        settings = settings.model_copy(update={"repair": chosen})
    doubted = mislabelled(discovery, chosen, random_stream(settings.seed, "labels"))
    rows = np.setdiff1d(rows, doubted)

    def training_for(wishes: RepairSettings) -> TrainingSet:
        return training_set(features, rows, discovery, classifier.classes.names, models.encoder, wishes, deepcopy(rng))

    build = partial(training_for, chosen)
    if chosen.method == "edited-lora":
        places = causes_to_train_out(discovery, chosen)
        repaired = train_out(runtime, train, features, classifier, discovery, places, settings)
    elif chosen.changes_backbone:
        repaired = repair_backbone(
            runtime, data, train, features, classifier, models.surrogates, discovery, rows, build, settings
        )
    else:
        repaired = repair_head(runtime, data, features, classifier, discovery, rows, build, settings)
    if chosen.method == "auto":
        repaired = beyond_the_head(runtime, data, features, classifier, discovery, repaired, settings)
        repaired = with_what_was_withheld(runtime, discovery, repaired, training_for, chosen)
    left_out = (
        f"The new head was fitted and judged without {len(doubted):,} of the val images, whose labels are probably "
        "wrong. They also distort the figures of the causes, so check them with `ladder labels RUN --out labels.csv`."
    )
    return replace(
        repaired,
        rules=tuple(bundle_rules(features, repaired.shards, findings, settings.seed)),
        cause_rules=tuple(cause_rules(features, repaired.shards, discovery.causes, settings.seed)),
        warnings=repaired.warnings + (left_out,) * bool(len(doubted)),
    )
