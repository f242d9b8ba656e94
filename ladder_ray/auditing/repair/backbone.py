"""A repair that trains the backbone, by LoRA or by a baseline method, and is judged on val images kept from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair.groups import Source, column_of, group_attributes
from ladder_ray.auditing.repair.lora import train_lora
from ladder_ray.auditing.repair.retraining import files_of, held_out_rows, learnt, rerun, sources_of
from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import WorseRepairError
from ladder_ray.core.settings import BaselineName, Settings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.network_jobs import FineTune, ImageFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.descent import Schedule
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.baselines.methods import BASELINES, Trainer
from ladder_ray.repairs.baselines.objectives import Annotations
from ladder_ray.repairs.scoring import Judge
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.repairs.training_set import TrainingSet
from ladder_ray.run.checkpoints import CheckpointFile


def repair_backbone(
    runtime: Runtime,
    data: Data,
    train: Table | None,
    features: ImageFeatures,
    classifier: Classifier,
    surrogates: Mapping[str, Surrogate],
    discovery: Discovery,
    rows: Ints,
    training_set: Callable[[], TrainingSet],
    settings: Settings,
) -> RepairedModel:
    """Train on most of val and on any train split. `training_set` builds the training set of the val `rows`."""
    held_out, original, findings = held_out_rows(features, settings.seed), classifier.network, discovery.findings
    sources = sources_of(runtime, train, features, held_out, original, surrogates, discovery.survey, settings)
    images, layers = files_of(sources, original), tuple[Layer, ...]()
    if settings.repair.method == "lora":
        backbone, layers, how = train_lora(runtime, original, images, sources, findings, settings)
        account = (
            f"The head and low-rank adapters were trained on {learnt(sources)}. The adapters were merged into {how}."
        )
    else:
        method = cast(BaselineName, settings.repair.method)
        attributes, grouped = group_attributes(data, classifier.classes, sources, findings, settings)
        backbone = _train_baseline(runtime, method, original, images, sources, attributes, settings)
        account = f"The whole network was trained by {BASELINES[method].title}{grouped}, on {learnt(sources)}."
    model = rerun(runtime, backbone, sources, held_out, classifier, settings)
    judged, training, chosen = np.isin(rows, held_out), training_set(), settings.repair
    labels, weights = training.labels[judged], Judge.balanced(training).weights[judged]
    before = training.original.margins_and_errors(training.features[judged], labels)[1]
    after = model.outcome.heads.margins_and_errors(model.shards.read("vector", rows[judged]), labels)[1]
    old, new = (float(np.average(~wrong, weights=weights)) for wrong in (before, after))
    if new < old and not chosen.allow_worse:
        raise WorseRepairError(chosen.method, new, old)
    outcome = RepairOutcome(chosen.method, model.outcome.heads, account, (), {"none": old, chosen.method: new})
    return replace(model, outcome=outcome, layers=layers)


def _train_baseline(
    runtime: Runtime,
    method: BaselineName,
    backbone: Backbone,
    images: ImageFiles,
    sources: Sequence[Source],
    attributes: Ints,
    settings: Settings,
) -> Backbone:
    labels = column_of(sources, "labels")
    schedule = Schedule(np.arange(len(labels)), settings.train, settings.seed)
    known, in_train = Annotations(labels, attributes), schedule.rows[len(sources[0].rows) :]
    trainer = Trainer(method, settings.baseline, known, schedule, head_only=False, familiar=in_train)

    def train(checkpoints: CheckpointFile) -> bytes:
        job = FineTune(backbone, trainer, images, labels[:0], checkpoints)
        return runtime.fit_network(job, settings.train.batch_size)[0]

    arrays = (column_of(sources, "fingerprints"), labels, attributes, in_train)
    key = (*arrays, images.decoding.key, method, settings.baseline, settings.train, settings.seed)
    return runtime.train_once("retrain", "Training the network", backbone, key, train)
