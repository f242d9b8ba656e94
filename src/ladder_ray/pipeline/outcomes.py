"""What the original and the repaired model make of every image, and which slices each image is in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.slices import Candidate
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.store.runs import COLUMN, RunFolder


@dataclass(frozen=True)
class Predictions:
    """Over the rows of the table; -1 and NaN for an unreadable image."""

    labels: Ints
    confidences: Floats


@dataclass(frozen=True)
class Members:
    """Rows of the table, the most typical first."""

    rows: Ints
    scores: Floats


@dataclass(frozen=True)
class Outcomes:
    original: Predictions
    repaired: Predictions
    members: list[Members]  # for each candidate


def outcomes_of(extracted: Extracted, model: RepairedModel, candidates: Sequence[Candidate]) -> Outcomes:
    table = extracted.table
    before, after = (Predictions(np.full(len(table), -1), np.full(len(table), np.nan)) for _ in range(2))
    parts: list[list[tuple[Ints, Floats]]] = [[] for _ in candidates]
    for rows in (*extracted.batches(extracted.val), *extracted.batches(extracted.test)):
        observed = extracted.observed(rows)
        features = observed.features if model.shards is extracted.shards else model.shards.read("vector", rows)
        for predictions, (labels, probabilities) in (
            (before, extracted.head.answers(observed.features)),
            (after, model.repaired.heads.answers(features)),
        ):
            predictions.labels[rows], predictions.confidences[rows] = (
                labels,
                probabilities[np.arange(len(rows)), labels],
            )
        for found, candidate in zip(parts, candidates, strict=True):
            at = np.flatnonzero(table.labels[rows] == candidate.label) if candidate.label is not None else None
            scores = candidate.rule.score(observed if at is None else observed.take(at))
            inside = scores > candidate.rule.threshold
            found.append(((rows if at is None else rows[at])[inside], scores[inside]))
    return Outcomes(before, after, [_ranked(*map(np.concatenate, zip(*found, strict=True))) for found in parts])


def _ranked(rows: Ints, scores: Floats) -> Members:
    order = np.lexsort((rows, -scores))
    return Members(rows[order], scores[order])


def predictions_table(extracted: Extracted, outcomes: Outcomes, classes: Sequence[str]) -> pa.Table:
    table, rows, names = extracted.table, np.flatnonzero(extracted.shards.readable), pa.array(classes)
    return pa.table(
        {
            "id": pa.array(table.ids[rows], pa.string()),
            "split": np.where(table.is_test[rows], "test", "val"),
            "label": names.take(table.labels[rows]),
            "original": names.take(outcomes.original.labels[rows]),
            "repaired": names.take(outcomes.repaired.labels[rows]),
            "original_confidence": outcomes.original.confidences[rows],
            "repaired_confidence": outcomes.repaired.confidences[rows],
        }
    )


def images_table(extracted: Extracted, run: RunFolder) -> pa.Table:
    table, rows = extracted.table, np.flatnonzero(extracted.shards.readable)
    files = [run.record(str(table.root / path)) if path else None for path in table.paths[rows]]
    columns = {COLUMN + name: values[rows].tolist() for name, values in table.columns.items()}
    groups = {} if table.groups is None else {"group": table.group_names[table.groups[rows]].tolist()}
    return pa.table({"id": table.ids[rows].tolist(), "filepath": pa.array(files, pa.string()), **groups, **columns})


def members_table(extracted: Extracted, outcomes: Outcomes, slice_ids: Sequence[str]) -> pa.Table:
    schema = pa.schema({"slice": pa.string(), "id": pa.string(), "score": pa.float64()})
    tables = [
        pa.table([[slice_id] * len(members.rows), extracted.table.ids[members.rows], members.scores], schema=schema)
        for slice_id, members in zip(slice_ids, outcomes.members, strict=True)
    ]
    return pa.concat_tables([schema.empty_table(), *tables])
