"""The LoRA repair: from findings to a changed backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Ints, Texts
from ladder_ray.core.slices import Finding
from ladder_ray.engine.train import fit_network
from ladder_ray.engine.tuning import Fisher, ImageFiles, Lora
from ladder_ray.pipeline.backbones import repaired_model, sources_of, trained
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.grouping import first_holding
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.repairs.fisher import Layer, adaptable_layers, important_layers
from ladder_ray.repairs.lora import Targets, loss_weights
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.stages import Stage


@dataclass(frozen=True)
class _Lessons:
    """The images to learn from: val's, then train's."""

    paths: Texts
    fingerprints: Texts
    labels: Ints
    places: Ints  # of the finding that stands for each image, or -1
    weak: Bools


def adapted(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> RepairedModel:
    """At least one of the findings must be confirmed."""
    settings, backbone, (sources, learnt) = inputs.settings, inputs.classifier.network, sources_of(inputs, extracted)
    parts = [_lessons(source, extracted, discovery.findings) for source in sources]
    lessons = _Lessons(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    images = ImageFiles(inputs.table.root, lessons.paths, backbone.view, inputs.table.bit_depth)
    layers, how = _layers(inputs, images, lessons, len(parts[0].paths))
    groups = np.unique(np.column_stack([lessons.labels, lessons.places]), axis=0, return_inverse=True)[1]
    targets = Targets(lessons.labels, groups, loss_weights(lessons.labels, lessons.weak))

    def train(checkpoints: CheckpointFile) -> bytes:
        job = Lora(backbone, layers, images, targets, settings.lora, settings.seed, checkpoints)
        return fit_network(inputs.cluster, job, settings.ray, inputs.run.scratch, settings.lora.batch_size)

    key = (lessons.fingerprints, *vars(targets).values(), layers, settings.lora)
    merged = trained(inputs, "lora", "Training the adapters", key, train)
    account = f"The head and low-rank adapters were trained on {learnt}. The adapters were merged into {how}."
    return replace(repaired_model(inputs, extracted, merged, discovery, account), layers=layers)


def _lessons(source: Extracted, audited: Extracted, findings: Sequence[Finding]) -> _Lessons:
    """An image stands under the first confirmed slice that holds it, or else under its subgroup."""
    table, rows = source.table, source.val
    confirmed = [at for at, one in enumerate(findings) if one.status == "confirmed"]
    standing = {at: one for at, one in enumerate(findings) if one.status == "confirmed" or one.candidate.subgroup}
    places = first_holding(source, rows, audited, standing)
    return _Lessons(table.paths[rows], table.fingerprints[rows], table.labels[rows], places, np.isin(places, confirmed))


def _layers(inputs: Inputs, images: ImageFiles, lessons: _Lessons, in_val: int) -> tuple[tuple[Layer, ...], str]:
    """Importance is measured on val, since the classifier has seen the train images and their gradients are small."""
    backbone, settings, rng = inputs.classifier.network, inputs.settings, inputs.rng("fisher")
    names, weak = adaptable_layers(backbone.module(), backbone.view.input_size), lessons.weak[:in_val]
    if not settings.lora.fisher or weak.all():
        why = "every val image is in a weak slice" if settings.lora.fisher else "lora.fisher is off"
        return tuple(Layer(name, None, 1.0) for name in names), f"all {len(names)} layers, since {why}"
    sets = [rng.permutation(np.flatnonzero(side))[: settings.lora.fisher_images] for side in (weak, ~weak)]
    job = Fisher(backbone, names, images, lessons.labels, sets)
    key = [(lessons.fingerprints[rows], lessons.labels[rows]) for rows in sets]
    with inputs.progress.stage("fisher", "Measuring each layer's importance"):
        stage = Stage(inputs.run.stages, "fisher", list[list[float]], backbone.fingerprint, images.bit_depth, key)
        measured = stage.load_or(lambda: fit_network(inputs.cluster, job, settings.ray, inputs.run.scratch).tolist())
    return important_layers(names, *np.array(measured))
