"""A repair that trains the backbone, by LoRA or by a baseline method, and is judged on val images kept from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.groups import Source, column_of, group_attributes
from ladder_ray.auditing.repair.lora import train_lora
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.auditing.repair.retraining import (
    as_named,
    files_of,
    held_out_rows,
    learnt,
    rerun,
    sources_of,
    train_images,
)
from ladder_ray.core.arrays import Ints
from ladder_ray.core.settings import BaselineName
from ladder_ray.engine.network_jobs import FineTune, ImageFiles
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.descent import Schedule
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.baselines.methods import BASELINES, Trainer
from ladder_ray.repairs.baselines.objectives import Annotations
from ladder_ray.repairs.judge import choose
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.run.checkpoints import CheckpointFile


def repair_backbone(problem: Problem) -> RepairedModel:
    """Train on most of val and on any train split."""
    chosen, held_out = problem.settings.repair, held_out_rows(problem.features, problem.settings.seed)
    sources = sources_of(problem, train_images(problem), held_out, problem.models.surrogates)
    images, layers = files_of(sources, problem.classifier.network), tuple[Layer, ...]()
    if chosen.method == "lora":
        backbone, layers, how = train_lora(problem, images, sources)
        account = (
            f"The head and low-rank adapters were trained on {learnt(sources)}. The adapters were merged into {how}."
        )
    else:
        method = cast(BaselineName, chosen.method)
        attributes, grouped = group_attributes(problem, sources)
        backbone = _train_baseline(problem, method, images, sources, attributes)
        account = f"The whole network was trained by {BASELINES[method].title}{grouped}, on {learnt(sources)}."
    model, training = rerun(problem, backbone, sources, held_out), problem.training_set()
    judged, heads = np.flatnonzero(np.isin(problem.rows, held_out)), model.outcome.heads
    margins = heads.predict(model.shards.read("vector", problem.rows[judged]), training.labels[judged]).margins
    choice = choose(
        training.original_margins[judged], [as_named(chosen.method, margins, chosen)], training.judge.take(judged)
    )
    outcome = RepairOutcome(chosen.method, heads, account, (), choice.accuracies, choice.refusal)
    return replace(model, outcome=outcome, layers=layers)


def _train_baseline(
    problem: Problem, method: BaselineName, images: ImageFiles, sources: Sequence[Source], attributes: Ints
) -> Backbone:
    runtime, backbone, settings = problem.runtime, problem.classifier.network, problem.settings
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
