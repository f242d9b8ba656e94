"""The files under `stages/` from which `probe`, `keep`, `compare`, `find`, `watch`, `labels` and `view` work."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Discovery, Model
from ladder_ray.auditing.results.predictions import listed_rows
from ladder_ray.core.scorers import Scorer, portable
from ladder_ray.engine.audit_state import AuditState, OutputState, audit_stage
from ladder_ray.engine.edited import edit_stage
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.probe_state import ProbeState, probe_stage
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

T = TypeVar("T")


def state_files(
    run: RunFolder, features: ImageFeatures, model: Model, audited: Sequence[AuditedTask], models: AuxiliaryModels
) -> dict[str, bytes]:
    """A probe's file is empty if the audit had no encoder, so that it cannot use an earlier audit's."""

    def file(stage: Stage[T], record: T | None) -> tuple[str, bytes]:
        return posixpath.relpath(stage.manifest.path, run.root.path), stage.encoded(record) if record else b""

    probes = (file(probe_stage(run, one.data.task.name), _probe_state(one, models)) for one in audited)
    edits = {cause.id: cause.trial.edit for one in audited for cause in one.discovery.causes if cause.trial}
    return dict(
        [*probes, file(edit_stage(run), edits), file(audit_stage(run), _audit_state(run, features, model, audited))]
    )


def _probe_state(audited: AuditedTask, models: AuxiliaryModels) -> ProbeState | None:
    if models.encoder is None:
        return None
    output, features = audited.data, audited.data.features
    table, val = features.table, features.val
    about = (output.classes, features.head, models.encoder.fingerprint, features.shards.folder.name)
    rows = (table.ids[val].tolist(), table.fingerprints[val].tolist(), table.labels[val], table.groups_of(val))
    return ProbeState(*about, *rows, output.halves.codes(val), output.sample.embeddings, output.halves.weights)


def _audit_state(run: RunFolder, features: ImageFeatures, model: Model, audited: Sequence[AuditedTask]) -> AuditState:
    table, rows, backbone = features.table, listed_rows(features), model.classifier.backbone
    sampled = np.concatenate([one.data.rows[one.data.halves.sampled] for one in audited])
    classes = audited[0].data.task.classes
    detectors = {key: portable(scorer) for task in audited for key, scorer in _scorers(task.discovery)}
    return AuditState(
        root=run.record(str(table.root)),
        paths=table.paths[rows].tolist(),
        fingerprints=table.fingerprints[rows].tolist(),
        backbone=backbone.fingerprint if backbone else None,
        features=features.shards.folder.name,
        sampled=np.flatnonzero(np.isin(rows, sampled)),
        outputs=tuple(
            OutputState(
                name=own.task.name,
                classes=own.classes,
                head=own.features.head,
                repaired_features=repaired.shards.folder.name,
                index=own.task.classes.output,
            )
            for own, repaired in ((one.data, one.repaired) for one in audited)
        ),
        detectors={key: one for key, one in detectors.items() if one},
        kept=tuple({found.kept.id: found.kept for one in audited for found in one.kept}.values()),
        copies=None if table.copies is None else table.copies[rows],
        aliases=dict(classes.aliases),
        output_names=classes.outputs,
        label_names=tuple(table.label_names),
    )


def _scorers(discovery: Discovery) -> Iterator[tuple[str, Scorer]]:
    ids = discovery.slice_ids()
    yield from ((cause.id, cause.attribute.scorer) for cause in discovery.causes)
    yield from ((ids[finding.key], finding.attribute.scorer) for finding in discovery.findings)
