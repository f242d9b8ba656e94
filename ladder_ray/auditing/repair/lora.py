"""The LoRA repair: choose layers by their Fisher information on the weak slices, and train adapters on them."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.auditing.repair.groups import Source, column_of, first_slice
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.settings import LoraSettings
from ladder_ray.core.splits import random_stream
from ladder_ray.engine.network_jobs import Fisher, ImageFiles, Lora
from ladder_ray.models.backbone import Backbone
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers, important_layers
from ladder_ray.repairs.backbone.lora import Targets, loss_weights
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.stages import Stage


def train_lora(
    problem: Problem, images: ImageFiles, sources: Sequence[Source]
) -> tuple[Backbone, tuple[Layer, ...], str]:
    """The merged backbone, its layers' importance, and a clause for the report that says which were adapted.

    An image's group is the first confirmed slice that holds it, or else its subgroup.
    """
    subgroups = [finding for finding in problem.discovery.findings if finding.attribute.subgroup]
    labels, places = column_of(sources, "labels"), first_slice(sources, [*problem.weak_slices, *subgroups])
    weak = (places >= 0) & (places < len(problem.weak_slices))
    groups = np.unique(np.column_stack([labels, places]), axis=0, return_inverse=True)[1]
    targets, key = Targets(labels, groups, loss_weights(labels, weak)), column_of(sources, "fingerprints")
    layers, how = choose_layers(problem, images, key, labels, weak[: len(sources[0].rows)])
    return adapted(problem, images, key, layers, targets, problem.settings.lora), layers, how


def adapted(
    problem: Problem,
    images: ImageFiles,
    key: object,
    layers: Sequence[Layer],
    targets: Targets,
    settings: LoraSettings,
) -> Backbone:
    """Train the adapters, or resume, and merge them. `key` changes when the images would."""
    runtime, backbone, seed = problem.runtime, problem.classifier.network, problem.settings.seed

    def train(checkpoints: CheckpointFile) -> bytes:
        job = Lora(backbone, layers, images, targets, settings, seed, checkpoints)
        return runtime.fit_network(job, settings.batch_size)

    key = (key, *vars(targets).values(), images.decoding.key, layers, settings, seed)
    return runtime.train_once("lora", "Training the adapters", backbone, key, train)


def choose_layers(
    problem: Problem, images: ImageFiles, key: object, labels: Ints, weak: Bools
) -> tuple[tuple[Layer, ...], str]:
    """`weak` covers the first images, which are val's: train's were learnt, so their gradients are small."""
    runtime, backbone, settings = problem.runtime, problem.classifier.network, problem.settings
    names = adaptable_layers(backbone.module(), backbone.preprocessing.input_size)
    if not settings.lora.fisher or weak.all():
        why = "every val image is in a weak slice" if settings.lora.fisher else "lora.fisher is off"
        return tuple(Layer(name, None, 1.0) for name in names), f"all {len(names)} layers, since {why}"
    rng = random_stream(settings.seed, "fisher")
    sets = [rng.permutation(np.flatnonzero(side))[: settings.lora.fisher_images] for side in (weak, ~weak)]
    with runtime.progress.stage("fisher", "Measuring each layer's importance"):
        inputs = (backbone.fingerprint, images.decoding.key, key, labels, sets)
        stage = Stage(runtime.out.stages, "fisher", list[list[float]], inputs)
        measured = stage.load_or(lambda: runtime.fit_network(Fisher(backbone, names, images, labels, sets)).tolist())
    return important_layers(names, *np.array(measured))
