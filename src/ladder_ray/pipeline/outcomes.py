"""What the original and the repaired model make of every image, and which slices each image is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.data.table import Table
from ladder_ray.pipeline.answering import Answering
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
    batches, count = [*extracted.batches(extracted.val), *extracted.batches(extracted.test)], len(extracted.table)
    changed = model.shards is not extracted.shards
    items = [(extracted.portion(rows), model.shards.places(rows) if changed else None) for rows in batches]
    rules: dict[int | None, dict[int, Rule]] = {}
    for place, candidate in enumerate(candidates):
        rules.setdefault(candidate.label, {})[place] = candidate.rule
    found = extracted.spread(Answering(extracted.head, model.repaired.heads, rules), items)
    before, after = (Predictions(np.full(count, -1), np.full(count, np.nan)) for _ in range(2))
    for rows, one in zip(batches, found, strict=True):
        before.labels[rows], before.confidences[rows] = one.original
        after.labels[rows], after.confidences[rows] = one.repaired
    slices, scores = np.concatenate([one.slices for one in found]), np.concatenate([one.scores for one in found])
    rows = np.concatenate([batch[one.members] for batch, one in zip(batches, found, strict=True)])
    order = np.lexsort((rows, -scores, slices))
    ends = np.searchsorted(slices[order], np.arange(len(candidates) + 1))
    return Outcomes(before, after, [Members(rows[order[a:b]], scores[order[a:b]]) for a, b in pairwise(ends)])


def taken_for(table: Table, outcomes: Outcomes, place: int) -> tuple[int, ...]:
    """The classes that the val errors of the slice at this place were given."""
    rows = (members := outcomes.members[place].rows)[~table.is_test[members]]
    said = outcomes.original.labels[rows]
    return tuple(np.unique(said[said != table.labels[rows]]).tolist())


def predictions_table(extracted: Extracted, outcomes: Outcomes, classes: Sequence[str]) -> pa.Table:
    table, rows, names = extracted.table, _listed(extracted), pa.array(classes)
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


def images_table(extracted: Extracted, run: RunFolder) -> pa.Table:
    table, rows = extracted.table, _listed(extracted)
    files = [run.record(str(table.root / path)) if path else None for path in table.paths[rows]]
    columns = {COLUMN + name: values[rows].tolist() for name, values in table.columns.items()}
    groups = {} if table.groups is None else {"group": table.group_names[table.groups[rows]].tolist()}
    return pa.table({"id": table.ids[rows].tolist(), "filepath": pa.array(files, pa.string()), **groups, **columns})


def members_table(extracted: Extracted, outcomes: Outcomes, slice_ids: Sequence[str]) -> pa.Table:
    members, slices = outcomes.members, pa.array(slice_ids, pa.string())
    rows = np.concatenate([np.empty(0, int), *(one.rows for one in members)])
    return pa.table(
        {
            "slice": slices.take(np.repeat(np.arange(len(members)), [len(one.rows) for one in members])),
            "id": pa.array(extracted.table.ids[rows], pa.string()),
            "score": np.concatenate([np.empty(0), *(one.scores for one in members)]),
        }
    )


def _listed(extracted: Extracted) -> Ints:
    """The readable rows, in the order of their paths."""
    rows = np.flatnonzero(extracted.shards.readable)
    return rows[np.argsort(extracted.table.ranks[rows])]
