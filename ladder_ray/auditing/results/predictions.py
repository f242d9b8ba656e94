"""The original and the repaired model's answer for every image, the members of each slice, and their tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import AuditedTask
from ladder_ray.core.arrays import Ints
from ladder_ray.core.heads import Predictions
from ladder_ray.discover.cause import Cause
from ladder_ray.engine.application import Application, Members, apply_all
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.run.runs import COLUMN, RunFolder


@dataclass(frozen=True)
class Outcomes:
    original: Predictions  # over the rows of the task's table
    repaired: Predictions
    members: Mapping[str, Members]  # by the slices' keys

    def having(self, cause: Cause) -> Members:
        return Members.union([self.members[part.key] for part in cause.having])


def outcomes_of(features: ImageFeatures, tasks: Sequence[AuditedTask]) -> list[Outcomes]:
    applied = apply_all(features, list(map(_application, tasks)))
    originals = (audited.data.features.predictions for audited in tasks)
    return [
        Outcomes(original, answers or original, members)
        for original, (answers, members) in zip(originals, applied, strict=True)
    ]


def _application(audited: AuditedTask) -> Application:
    features, discovery, repaired = audited.data.features, audited.discovery, audited.repaired
    slices = [*discovery.findings, *(part for cause in discovery.causes for part in cause.having)]
    shards = None if repaired.shards is features.shards else repaired.shards
    heads = None if repaired.outcome.method == "none" else repaired.outcome.heads
    return Application(audited.data.rows, features.table.labels, slices, heads, shards)


def predictions_table(features: ImageFeatures, outcomes: Outcomes, classes: Sequence[str]) -> pa.Table:
    table, rows, names = features.table, listed_rows(features), pa.array(classes)
    return pa.table(
        {
            "id": pa.array(table.ids[rows], pa.string()),
            "split": pa.array(["val", "test"]).take(table.is_test[rows].astype(np.int8)),
            "label": names.take(table.labels[rows]),
            "original": names.take(outcomes.original.labels[rows]),
            "repaired": names.take(outcomes.repaired.labels[rows]),
            "original_confidence": outcomes.original.confidences[rows],
            "repaired_confidence": outcomes.repaired.confidences[rows],
        }
    )


def images_table(features: ImageFeatures, run: RunFolder) -> pa.Table:
    table, rows = features.table, listed_rows(features)
    files = [run.record(str(table.root / path)) if path else None for path in table.paths[rows]]
    columns = {COLUMN + name: values[rows].tolist() for name, values in table.columns.items()}
    groups = {} if table.groups is None else {"group": table.group_names[table.groups[rows]].tolist()}
    return pa.table({"id": table.ids[rows].tolist(), "filepath": pa.array(files, pa.string()), **groups, **columns})


def members_table(features: ImageFeatures, kind: str, members: Mapping[str, Members]) -> pa.Table:
    """`kind` names the first column, which holds the keys of `members`."""
    rows = np.concatenate([np.empty(0, int), *(part.rows for part in members.values())])
    owners = np.repeat(np.arange(len(members)), [len(part.rows) for part in members.values()])
    scores = np.concatenate([np.empty(0), *(part.scores for part in members.values())])
    ids = pa.array(features.table.ids[rows], pa.string())
    return pa.table({kind: pa.array([*members], pa.string()).take(owners), "id": ids, "score": scores})


def listed_rows(features: ImageFeatures) -> Ints:
    """The readable rows, in the order of their paths."""
    rows = np.flatnonzero(features.shards.readable)
    return rows[np.argsort(features.table.ranks[rows])]
