"""The slices that the bundle flags, each with its range of doubt, and what those flags catch on val."""

from typing import NamedTuple

import numpy as np

from ladder_ray.auditing.records import AuditedTask
from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.flags import KnownSlice
from ladder_ray.core.scorers import Observed, score_all
from ladder_ray.run import findings as record

_MOST_IMAGES, _ROWS_AT_ONCE = 20_000, 2048  # of val, whose order is random


class Flagged(NamedTuple):
    slices: tuple[KnownSlice, ...]
    on_val: record.Flags | None


def flagged(audited: AuditedTask) -> Flagged:
    features, classes, scorers = audited.data.features, audited.data.classes, audited.repaired.scorers
    ids = audited.discovery.slice_ids()
    slices = [
        KnownSlice(ids[finding.key], finding.name(classes), finding.label, scorers[finding.key], (0, 1))
        for finding in audited.discovery.findings
        if finding.status == "confirmed" and finding.key in scorers
    ]
    if not slices:
        return Flagged((), None)
    rows = audited.repaired.shards.in_stored_order(features.val[:_MOST_IMAGES])
    batches = [_scored(audited, slices, rows[at]) for at in chunks(len(rows), _ROWS_AT_ONCE)]
    fitting, chances = map(np.hstack, zip(*batches, strict=True))
    labels = features.table.labels[rows]
    errors, flags = features.predictions.labels[rows] != labels, np.zeros(len(rows), bool)
    for place, (known, fits) in enumerate(zip(slices, fitting, strict=True)):
        own = errors if known.label is None else errors & (labels == known.label)
        slices[place] = known.calibrated(chances[place, fits], own[fits])
        flags |= fits & slices[place].in_doubt(chances[place])
    figures = record.Flags(size=len(rows), flagged=flags.sum(), errors=errors.sum(), caught=(flags & errors).sum())
    return Flagged(tuple(slices), figures)


def _scored(audited: AuditedTask, slices: list[KnownSlice], rows: Ints) -> tuple[Bools, Floats]:
    """Whether each image has each slice's attribute, and its chance for the slice, in the bundle. 2 x (slices, n)"""
    vectors = audited.repaired.shards.read("vector", rows)
    observed = Observed(vectors, audited.data.features.observed(rows).properties)
    probabilities = audited.repaired.outcome.heads.leanings(vectors)
    scores = np.stack(list(score_all([known.scorer for known in slices], observed)))
    return scores > 0, np.stack([known.chances(probabilities) for known in slices])
