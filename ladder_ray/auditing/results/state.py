"""The files under `stages/` from which `probe`, `keep`, `compare`, `find`, `watch`, `labels` and `view` work."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Discovery, Model, RepairedModel, TaskData
from ladder_ray.auditing.results.predictions import in_parts, listed_rows
from ladder_ray.core.arrays import Ints
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import Scorer, portable
from ladder_ray.core.tasks import Task
from ladder_ray.data.table import Table
from ladder_ray.engine.edited import edit_stage
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run.runs import RunFolder, parquet
from ladder_ray.run.stages import Stage
from ladder_ray.run.state import ROWS, EncoderSample, RunState, TaskState, sample_stage, state_stage

T = TypeVar("T")


def state_files(
    run: RunFolder, features: FeatureSet, model: Model, audited: Sequence[AuditedTask], models: AuxiliaryModels
) -> dict[str, bytes]:
    """A sample's file is written even with no encoder, so that a probe cannot use an earlier audit's."""
    table, rows = features.table, listed_rows(features)
    places = np.full(len(table), -1, np.int32)
    places[rows] = np.arange(len(rows))
    samples = [_sample(done.data, places, models) for done in audited]
    edits = {cause.id: cause.trial.edit for done in audited for cause in done.discovery.causes if cause.trial}
    sampled = np.unique(np.concatenate([places[done.data.rows[done.data.halves.sampled]] for done in audited]))
    files = [
        *(_file(sample_stage(run, done.data.task.name), sample) for done, sample in zip(audited, samples, strict=True)),
        _file(edit_stage(run), edits),
        (state_stage(run).folder / ROWS, parquet(_rows_table(table, part) for part in in_parts(rows))),
        _file(state_stage(run), _state(run, features, model, audited, sampled)),
    ]
    return {posixpath.relpath(file.path, run.root.path): content for file, content in files}


def _file(stage: Stage[T], record: T) -> tuple[Location, bytes]:
    return stage.manifest, stage.encoded(record)


def _sample(data: TaskData, places: Ints, models: AuxiliaryModels) -> EncoderSample | None:
    if models.encoder is None:
        return None
    rows = places[data.rows[data.halves.sampled]]
    return EncoderSample(models.encoder.fingerprint, rows, data.sample.embeddings, data.sample.weights)


def _rows_table(table: Table, rows: Ints) -> pa.Table:
    assert table.copies is not None
    texts = {"path": table.paths.take(rows).arrow, "fingerprint": table.fingerprints.take(rows).arrow}
    return pa.table({**texts, "copies": table.copies[rows]})


def _state(
    run: RunFolder, features: FeatureSet, model: Model, audited: Sequence[AuditedTask], sampled: Ints
) -> RunState:
    backbone, classes = model.classifier.backbone, audited[0].data.task.classes
    scorers = {key: portable(scorer) for done in audited for key, scorer in _scorers(done.discovery)}
    return RunState(
        root=run.record(str(features.table.root)),
        backbone=backbone.fingerprint if backbone else None,
        features=features.shards.folder.name,
        sampled=sampled,
        tasks=tuple(_task_state(done.data.task, done.repaired) for done in audited),
        scorers={key: scorer for key, scorer in scorers.items() if scorer},
        kept=tuple({found.kept.id: found.kept for done in audited for found in done.kept}.values()),
        aliases=dict(classes.aliases),
        output_names=classes.outputs,
        label_names=tuple(features.table.label_names),
        decoding=features.table.decoding,
    )


def _task_state(task: Task, repaired: RepairedModel) -> TaskState:
    return TaskState(task.name, task.classes.names, task.head, repaired.shards.folder.name, task.classes.output)


def _scorers(discovery: Discovery) -> Iterator[tuple[str, Scorer]]:
    ids = discovery.slice_ids()
    yield from ((cause.id, cause.attribute.scorer) for cause in discovery.causes)
    yield from ((ids[finding.key], finding.attribute.scorer) for finding in discovery.findings)
