"""The slices that the bundle flags, what those flags catch on val, and when the bundle abstains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ladder_ray.auditing.records import AuditedTask
from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.flags import AbstentionRule, KnownSlice
from ladder_ray.core.scorers import Observed, score_all
from ladder_ray.core.settings import Settings
from ladder_ray.repairs.abstention import Sureness, accuracy_of_the_surest
from ladder_ray.run import findings as record

_MOST_IMAGES, _ROWS_AT_ONCE = 20_000, 2048  # of a split, whose order is random
_ABSTAINED = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)


class Flagged(NamedTuple):
    slices: tuple[KnownSlice, ...]
    on_val: record.Flags | None
    rule: AbstentionRule | None
    abstention: record.Abstention


class _Answers(NamedTuple):
    """The bundle's, on n images."""

    rows: Ints
    labels: Ints
    confidences: Floats
    fitting: Bools  # (slices, n): whether the image has the slice's attribute
    chances: Floats  # (slices, n)

    def flags(self, slices: Sequence[KnownSlice]) -> Bools:
        flags = np.zeros(len(self.rows), bool)
        for known, fits, chances in zip(slices, self.fitting, self.chances, strict=True):
            flags |= fits & known.in_doubt(chances)
        return flags


def flagged(audited: AuditedTask, settings: Settings) -> Flagged:
    """All is set on val. Test only measures it."""
    features, classes, scorers = audited.data.features, audited.data.classes, audited.repaired.scorers
    ids = audited.discovery.slice_ids()
    slices = [
        KnownSlice(ids[finding.key], finding.name(classes), finding.label, scorers[finding.key], (0, 1))
        for finding in audited.discovery.findings
        if finding.status == "confirmed" and finding.key in scorers
    ]
    val = _answers(audited, slices, features.val)
    labels = features.table.labels[val.rows]
    errors = features.predictions.labels[val.rows] != labels
    for place, (known, fits) in enumerate(zip(slices, val.fitting, strict=True)):
        own = errors if known.label is None else errors & (labels == known.label)
        slices[place] = known.calibrated(val.chances[place, fits], own[fits])
    flags = val.flags(slices)
    caught = record.Flags(size=len(flags), flagged=flags.sum(), errors=errors.sum(), caught=(flags & errors).sum())
    sureness, share = Sureness.fit(val.confidences, flags, val.labels != labels), settings.repair.abstain
    rule = sureness.rule(val.confidences, flags, share) if share else None
    measured = _answers(audited, slices, features.test) if len(features.test) else val
    abstention = _abstention(audited, measured, measured.flags(slices), sureness, rule)
    return Flagged(tuple(slices), caught if slices else None, rule, abstention)


def _abstention(
    audited: AuditedTask, answers: _Answers, flags: Bools, sureness: Sureness, rule: AbstentionRule | None
) -> record.Abstention:
    features = audited.data.features
    right = answers.labels == features.table.labels[answers.rows]

    def coverage(share: float) -> record.Coverage:
        alone, with_flags = (
            accuracy_of_the_surest(way.of(answers.confidences, flags), right, share) for way in (Sureness(), sureness)
        )
        return record.Coverage(abstained=share, by_confidence=alone, with_flags=with_flags)

    return record.Abstention(
        images="test" if len(features.test) else "val",
        curve=tuple(map(coverage, _ABSTAINED)),
        chosen=rule and coverage(float(rule.abstains(answers.confidences, flags).mean())),
    )


def _answers(audited: AuditedTask, slices: Sequence[KnownSlice], split: Ints) -> _Answers:
    rows = audited.repaired.shards.in_stored_order(split[:_MOST_IMAGES])
    batches = [_of_batch(audited, slices, rows[at]) for at in chunks(len(rows), _ROWS_AT_ONCE)]
    return _Answers._make(map(np.hstack, zip(*batches, strict=True)))


def _of_batch(audited: AuditedTask, slices: Sequence[KnownSlice], rows: Ints) -> _Answers:
    vectors = audited.repaired.shards.read("vector", rows)
    observed = Observed(vectors, audited.data.features.observed(rows).properties)
    probabilities, shape = audited.repaired.outcome.heads.leanings(vectors), (len(slices), len(rows))
    scores = np.reshape(list(score_all([known.scorer for known in slices], observed)), shape)
    chances = np.reshape([known.chances(probabilities) for known in slices], shape)
    return _Answers(rows, probabilities.argmax(axis=1), probabilities.max(axis=1), scores > 0, chances)
