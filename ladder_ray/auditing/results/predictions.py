"""The original and the repaired model's answer for every image, the members of each slice, and their tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads, Predictions
from ladder_ray.core.rules import Rule, memberships
from ladder_ray.core.slices import Candidate
from ladder_ray.engine.feature_set import FeatureBatch, ImageFeatures
from ladder_ray.run.runs import COLUMN, RunFolder
from ladder_ray.run.shards import Places


@dataclass(frozen=True)
class Members:
    """Rows of the table, the most typical first."""

    rows: Ints
    scores: Floats


@dataclass(frozen=True)
class Outcomes:
    original: Predictions  # over the rows of the table
    repaired: Predictions
    members: list[Members]  # for each candidate


@dataclass(frozen=True)
class _BatchOutcome:
    repaired: Predictions | None
    # For each membership: the slice's place, the image's in the batch, and its score.
    slices: Ints
    members: Ints
    scores: Floats


@dataclass(frozen=True)
class _BatchPredictor:
    """What a worker computes for one batch: the repaired model's answers, and the members of every slice."""

    repaired: Heads | None  # None if it is the original
    rules: Mapping[int | None, Mapping[int, Rule]]  # by class, then by the slice's place

    def __call__(self, item: tuple[FeatureBatch, Places | None]) -> _BatchOutcome:
        """`Places` says where the repaired model's features are, if it has another backbone."""
        batch, changed = item
        observed, labels = batch.observed(), batch.labels
        found = []
        for label, rows in [(None, np.arange(len(labels))), *((int(labels[at[0]]), at) for at in rows_by(labels))]:
            own = self.rules.get(label, {})
            places, members, scores = memberships([*own.values()], observed if label is None else observed.take(rows))
            found.append((np.array([*own], int)[places], rows[members], scores))
        features = changed.read("vector")[0] if changed else observed.features
        answers = self.repaired.predict(features) if self.repaired else None
        return _BatchOutcome(answers, *map(np.concatenate, zip(*found, strict=True)))


def predict_all(features: ImageFeatures, model: RepairedModel | None, candidates: Sequence[Candidate]) -> Outcomes:
    batches = features.all_batches()
    changed = model.shards if model and model.shards is not features.shards else None
    heads = model.outcome.heads if model and (changed is not None or model.outcome.method != "none") else None
    items = [(features.batch(rows), None if changed is None else changed.places(rows)) for rows in batches]
    rules: dict[int | None, dict[int, Rule]] = {}
    for place, candidate in enumerate(candidates):
        rules.setdefault(candidate.label, {})[place] = candidate.rule
    found = features.executor(_BatchPredictor(heads, rules), items)
    answers = [one.repaired for one in found if one.repaired]
    after = Predictions.gathered(len(features.table), batches, answers) if heads else features.predictions
    slices, scores = np.concatenate([one.slices for one in found]), np.concatenate([one.scores for one in found])
    rows = np.concatenate([batch[one.members] for batch, one in zip(batches, found, strict=True)])
    order = np.lexsort((rows, -scores, slices))
    ends = np.searchsorted(slices[order], np.arange(len(candidates) + 1))
    members = [Members(rows[order[a:b]], scores[order[a:b]]) for a, b in pairwise(ends)]
    return Outcomes(features.predictions, after, members)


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


def members_table(features: ImageFeatures, members: Sequence[Members], kind: str, ids: Sequence[str]) -> pa.Table:
    """`kind` names the first column: "slice" or "cause"."""
    rows = np.concatenate([np.empty(0, int), *(one.rows for one in members)])
    owners = pa.array(ids, pa.string()).take(np.repeat(np.arange(len(members)), [len(one.rows) for one in members]))
    scores = np.concatenate([np.empty(0), *(one.scores for one in members)])
    return pa.table({kind: owners, "id": pa.array(features.table.ids[rows], pa.string()), "score": scores})


def listed_rows(features: ImageFeatures) -> Ints:
    """The readable rows, in the order of their paths."""
    rows = np.flatnonzero(features.shards.readable)
    return rows[np.argsort(features.table.ranks[rows])]
