"""The original and the repaired model's answer for every image, the members of each slice, and their tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import AuditedTask
from ladder_ray.core.arrays import Ints
from ladder_ray.core.heads import Predictions
from ladder_ray.data.strings import Strings
from ladder_ray.discover.cause import Cause
from ladder_ray.engine.application import Application, Members, apply_all
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run.runs import COLUMN, RunFolder

_ROWS_IN_A_PART = 100_000


@dataclass(frozen=True)
class Outcomes:
    original: Predictions  # over the rows of the task's table
    repaired: Predictions
    members: Mapping[str, Members]  # by the slices' keys

    def having(self, cause: Cause) -> Members:
        return Members.union([self.members[part.key] for part in cause.having])


def outcomes_of(features: FeatureSet, tasks: Sequence[AuditedTask]) -> list[Outcomes]:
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


def predictions_table(features: FeatureSet, outcomes: Outcomes, classes: Sequence[str]) -> Iterator[pa.Table]:
    table, names = features.table, pa.array(classes)
    for rows in in_parts(listed_rows(features)):
        yield pa.table(
            {
                "id": _texts(table.ids, rows),
                "split": pa.array(["val", "test"]).take(table.is_test[rows].astype(np.int8)),
                "label": names.take(table.labels[rows]),
                "original": names.take(outcomes.original.labels[rows]),
                "repaired": names.take(outcomes.repaired.labels[rows]),
                "original_confidence": outcomes.original.confidences[rows],
                "repaired_confidence": outcomes.repaired.confidences[rows],
            }
        )


def images_table(features: FeatureSet, run: RunFolder) -> Iterator[pa.Table]:
    table = features.table
    for rows in in_parts(listed_rows(features)):
        files = [run.record(str(table.root / path)) if path else None for path in table.paths[rows]]
        columns = {COLUMN + name: values[rows].tolist() for name, values in table.columns.items()}
        groups = {} if table.groups is None else {"group": _texts(table.group_names, table.groups[rows])}
        yield pa.table({"id": _texts(table.ids, rows), "filepath": pa.array(files, pa.string()), **groups, **columns})


def members_table(features: FeatureSet, kind: str, members: Mapping[str, Members]) -> Iterator[pa.Table]:
    """`kind` names the first column, which holds the keys of `members`."""
    rows = np.concatenate([np.empty(0, np.int32), *(part.rows for part in members.values())])
    scores = np.concatenate([np.empty(0, np.float32), *(part.scores for part in members.values())])
    ends, keys = np.cumsum([len(part.rows) for part in members.values()]), pa.array([*members], pa.string())
    for places in in_parts(np.arange(len(rows), dtype=np.int32)):
        owners = keys.take(np.searchsorted(ends, places, side="right"))
        yield pa.table(
            {kind: owners, "id": _texts(features.table.ids, rows[places]), "score": scores[places].astype(float)}
        )


def in_parts(rows: Ints) -> list[Ints]:
    """At least one, since a table with no rows still has its columns."""
    return np.array_split(rows, len(rows) // _ROWS_IN_A_PART + 1)


def _texts(column: Strings, rows: Ints) -> pa.Array:
    return column.take(rows).arrow.cast(pa.string())


def listed_rows(features: FeatureSet) -> Ints:
    """The readable rows, in the order of their paths."""
    rows = np.flatnonzero(features.shards.readable)
    return rows[np.argsort(features.table.ranks[rows])]
