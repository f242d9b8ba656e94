"""A baseline method as a repair of the whole network."""

from typing import cast

import numpy as np

from ladder_ray.core.settings import BaselineName
from ladder_ray.engine.train import fit_network
from ladder_ray.engine.tuning import FineTune, ImageFiles
from ladder_ray.pipeline.backbones import repaired_model, sources_of, trained
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.grouping import attributes_of
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.repairs.baselines import BASELINES, Course
from ladder_ray.repairs.descent import Schedule
from ladder_ray.repairs.objectives import Annotations
from ladder_ray.store.checkpoints import CheckpointFile


def retrained(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> RepairedModel:
    settings, backbone, (sources, learnt) = inputs.settings, inputs.classifier.network, sources_of(inputs, extracted)
    method = cast(BaselineName, settings.repair.method)
    paths, fingerprints, labels = (
        np.concatenate([getattr(source.table, column)[source.val] for source in sources])
        for column in ("paths", "fingerprints", "labels")
    )
    attributes, grouped = attributes_of(inputs, [(source, source.val) for source in sources], discovery.findings)
    schedule = Schedule(np.arange(len(labels)), settings.train, settings.seed)
    known, in_train = Annotations(labels, attributes), schedule.rows[len(sources[0].val) :]
    course = Course(method, settings.baseline, known, schedule, head_only=False, familiar=in_train)

    def train(checkpoints: CheckpointFile) -> bytes:
        images = ImageFiles(inputs.table.root, paths, backbone.view, inputs.table.bit_depth)
        job = FineTune(backbone, course, images, labels[:0], checkpoints)
        return fit_network(inputs.cluster, job, settings.ray, inputs.run.scratch, settings.train.batch_size)[0]

    key = (fingerprints, labels, attributes, in_train, method, settings.baseline, settings.train)
    changed = trained(inputs, "retrain", "Training the network", key, train)
    account = f"The whole network was trained by {BASELINES[method].title}{grouped}, on {learnt}."
    return repaired_model(inputs, extracted, changed, discovery, account)
