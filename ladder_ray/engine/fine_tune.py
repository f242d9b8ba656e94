"""Fine-tune a timm classifier into a model folder, for `ladder train`."""

from dataclasses import dataclass, replace
from itertools import count
from typing import get_args

import numpy as np
import torch

from ladder_ray.core.arrays import Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import GroupedName, Settings, TrainSettings
from ladder_ray.data.cells import class_key
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_TRAIN, Table
from ladder_ray.engine.network_jobs import FineTune, ImageFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.backbone import Backbone, timm_backbone
from ladder_ray.models.descent import Schedule
from ladder_ray.models.loading import load_timm
from ladder_ray.models.network import find_head
from ladder_ray.repairs.baselines.methods import Trainer
from ladder_ray.repairs.baselines.objectives import Annotations
from ladder_ray.run import training_record
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.command_results import Trained
from ladder_ray.run.copies import copy_numbers
from ladder_ray.run.findings import counted_by_reason
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.models import ModelFolder, timm_files
from ladder_ray.run.stages import Stage
from ladder_ray.run.unpack import unpack, unzipped


@dataclass(frozen=True)
class _Setup:
    backbone: Backbone
    classes: tuple[str, ...]
    table: Table  # its "test" rows are val's
    attributes: Ints


def fine_tune(data: Location, model: str, out: ModelFolder, settings: Settings, progress: Progress) -> Trained:
    """If it is stopped, the same call resumes from the last checkpoint."""
    inside = unzipped(data, out, settings.data.encoding, progress)
    with progress.stage("load", "Reading the data and the model"):
        setup = _setup(Data(data, settings.data, train=True, unzipped=inside), model, settings)
    backbone, chosen, runtime = setup.backbone, settings.train, Runtime(out, settings, progress)
    with runtime.claimed() as confirm_claim:
        if setup.table.archives and not out.finished:  # unpacking is long
            runtime.cluster.require(out, {}, progress)
        table = unpack(setup.table, out.stages, progress)
        with progress.stage("fingerprint", "Looking for copies"):
            table = with_fingerprints(
                table, out.stages, serial_map, settings.data, backbone.preprocessing.decoded_channels
            )
            numbers = copy_numbers(table) if table.is_test.any() else np.arange(len(table))
        copies = table.is_test & np.isin(numbers, numbers[~table.is_test])
        table, attributes = table.without(copies, IN_TRAIN), setup.attributes[~copies]
        arrays = (table.fingerprints, table.labels, table.is_test, attributes)
        key = (backbone.fingerprint, setup.classes, table.decoding.key, *arrays)
        stage = Stage(out.stages, "training", Trained, key, chosen, settings.baseline, settings.seed)
        if out.finished:
            if (done := stage.load()) is None:
                raise InputError(
                    f"{out.root} holds a model trained on other data or settings. Give --out a new folder."
                )
            return done.model_copy(update={"path": str(out.root)})
        runtime.cluster.require(out, table.sample_file, progress)
        images = ImageFiles(table.root, table.paths[:], backbone.preprocessing, table.decoding)
        checkpoints = CheckpointFile(stage.folder)
        with progress.stage("check", "Checking the images"):
            unreadable = runtime.unreadable(images, table, settings.data.max_unreadable)
        rows, val = (np.setdiff1d(np.flatnonzero(part), list(unreadable)) for part in (~table.is_test, table.is_test))
        known, schedule = Annotations(table.labels, attributes), Schedule(rows, chosen, settings.seed)
        trainer = Trainer(chosen.method, settings.baseline, known, schedule, chosen.layers == "head")
        job = FineTune(backbone, trainer, images, val, checkpoints)
        with progress.stage("train", "Training"), checkpoints.watched(progress):
            weights, right = runtime.fit_network(job, chosen.batch_size)
        done = Trained(
            path=str(out.root),
            classes=setup.classes,
            images=len(rows),
            val_images=len(val),
            val_accuracy=right / len(val) if len(val) else None,
            unreadable=tuple(table.ids[np.array(list(unreadable), int)]),
            skipped=tuple(counted_by_reason(table.left_out)),
        )
        confirm_claim()
        stage.commit(done)
        inherited = training_record.learnt_by_name(model)
        record = training_record.recorded([*table.fingerprints[~table.is_test], *inherited])
        files = timm_files(replace(backbone, weights=weights), setup.classes)
        out.publish({training_record.NAME: record, **files}, progress)
        checkpoints.remove()
    return done


def _setup(data: Data, model: str, settings: Settings) -> _Setup:
    method, columns = settings.train.method, settings.baseline.attributes
    table, labels = data.to_learn()
    attributes = np.zeros(len(table), int)
    if method in get_args(GroupedName):
        if not columns:
            raise InputError(
                f"The method {method} needs groups. Name their columns with baseline.attributes or, for the slices "
                f"that an audit found, run: ladder repair RUN --method {method} --set repair.layers=all"
            )
        attributes[~table.is_test] = data.attribute_values(columns, table.rows[~table.is_test])
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        backbone, classes, order = _base(model, labels, settings.train)
    return _Setup(backbone, classes, replace(table, labels=np.array(order)[table.labels]), attributes)


def _base(model: str, labels: tuple[str, ...], settings: TrainSettings) -> tuple[Backbone, tuple[str, ...], list[int]]:
    """The model to start from, its classes, and each label's index. It keeps its head only for the same classes."""
    loaded = load_timm(model, settings.resolution, pretrained=settings.pretrained)
    module, preprocessing = loaded.module, loaded.preprocessing
    outputs = loaded.outputs or Classes.numbered(module.num_classes)
    assert preprocessing, "timm always says"
    try:
        classes, aliases = outputs.names, outputs.aliases
        places = {class_key(name): at for name, at in (*aliases.items(), *zip(classes, count()))}
        order = [places.get(class_key(label), -1) for label in labels]
        if sorted(order) == list(range(len(classes))):
            classes = tuple(labels[at] for at in np.argsort(order))  # as the table spells them, for an audit of it
        else:
            classes, order = labels, list(range(len(labels)))
            module.reset_classifier(len(classes))
        head = find_head(module, preprocessing)
    except Exception as error:  # torch raises many kinds for a size that a network cannot take
        raise InputError(f"The model {model} cannot be trained as a classifier: {first_line(error)}") from error
    backbone = timm_backbone(module, preprocessing)
    return replace(backbone, architecture=replace(backbone.architecture, head=head)), classes, order
