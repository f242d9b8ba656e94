"""How much of the error the causes hold, and what is left over."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Reading, TaskData
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.naming.phrases import PhraseBank, is_about_the_subject
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.run import findings as record

_MOST_PAIRS = 3


def weak_rows(audited: AuditedTask, outcomes: Outcomes) -> Bools:
    """Over the rows of the task's table: the weak images of any cause."""
    weak = np.zeros(len(audited.data.features.table), bool)
    for part in (part for cause in audited.discovery.causes for part in cause.weak):
        weak[outcomes.members[part.key].rows] = True
    return weak


def explained(data: TaskData, weak: Bools) -> record.Explained:
    features = data.features
    labels = features.table.labels
    errors = features.predictions.labels != labels
    val, test = (held(weak[rows], errors[rows], labels[rows]) for rows in (features.val, features.test))
    return record.Explained(val=val, test=test if len(features.test) else None)


def held(weak: Bools, errors: Bools, labels: Ints) -> record.Held:
    """A class that is weak all over has no other images to go by, and adds nothing to the excess. All (n,)"""
    others, their_errors = (np.bincount(labels, ~weak * values) for values in (1, errors))
    rates = np.where(others[labels] > 0, their_errors[labels] / np.maximum(others[labels], 1), errors)
    total = max(int(errors.sum()), 1)
    return record.Held(share=errors[weak].sum() / total, excess=(errors - rates)[weak].sum() / total)


def unexplained(
    data: TaskData, weak: Bools, models: AuxiliaryModels, reading: Reading
) -> Iterator[tuple[record.Unexplained, Ints]]:
    """The commonest pairs of label and answer among val's other errors, each with its rows."""
    features = data.features
    labels, answers = features.table.labels, features.predictions.labels
    left = features.val[(labels != answers)[features.val] & ~weak[features.val]]
    bank = models.phrase_bank(data.task.classes) if models.encoder and reading.can_read else None
    pairs = Counter(zip(labels[left].tolist(), answers[left].tolist(), strict=True))
    for (label, answer), count in pairs.most_common(_MOST_PAIRS):
        rows = left[(labels[left] == label) & (answers[left] == answer)]
        guess = _guess(data, rows, bank) if bank else None
        yield (
            record.Unexplained(label=data.classes[label], original=data.classes[answer], count=count, guess=guess),
            rows,
        )


def _guess(data: TaskData, rows: Ints, bank: PhraseBank) -> str | None:
    """The built-in phrase that best parts these errors from the rest of their class."""
    label = int(data.features.table.labels[rows[0]])
    in_class = np.flatnonzero(data.sample.examples.labels == label)
    members = np.isin(data.halves.sampled[in_class], rows)
    # With no test behind it, "a subject that is eating" would be said of a bottle.
    plain = (one for one in bank.vocabulary if one.region or not is_about_the_subject(one.sentences[0]))
    phrases = bank.beyond_classes([phrase for phrase in plain if not phrase.has_a_measure], label)
    if not phrases or min(members.sum(), (~members).sum()) < THRESHOLDS.min_members:
        return None
    guesses = Readings.of_bank(phrases, data.sample.take(in_class), bank).guesses(members)
    best = max(guesses, key=lambda name: name.merit, default=None)
    return best and best.description.clause
