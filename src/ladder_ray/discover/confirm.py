"""Testing candidates on images that had no part in proposing them.

A finding makes two claims: that the slice is weak, and that its name is right. Each has its own test and its own
false-discovery control.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Examples, Half, Sample
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import ConfirmSettings
from ladder_ray.core.slices import Candidate, Finding
from ladder_ray.core.statistics import Proportion, association_p, excess_errors_p, proportion, q_values
from ladder_ray.discover.naming.verification import verify_explanations, verify_names

# How findings are labelled and ordered. The values were chosen by trial, and none decides whether a slice is confirmed.
_MIN_SUSPECTED = 4  # members that a suspected slice must have
_SUSPECTED_STRICTNESS = 5  # its margins are tested at the false-discovery rate over this, with no other correction
_MAX_CLASSES_HELPED = 50  # classes in which a shortcut is looked for, since each costs a permutation test
_OVERLAP_DISCOUNT = 0.7  # the importance that a slice loses if a higher one holds all of its errors
_OVERLAP_SHARE = 0.5  # if a higher slice holds more of its errors than this, it is marked as overlapping


class Trial(NamedTuple):
    """One candidate's data on the testing half: (n,) arrays over its class, or over all classes."""

    members: Bools
    errors: Bools
    margins: Floats
    strata: Ints
    groups: Ints | None

    def accuracy(self, where: Bools) -> Proportion:
        return proportion(~self.errors[where], None if self.groups is None else self.groups[where])

    @property
    def gap(self) -> float:
        """The members' error rate minus that of the rest, within classes."""
        members = centre_within(self.members, self.strata)
        return float(members @ self.errors / (members @ members)) if members.any() else 0.0

    def p_value(self, rng: np.random.Generator) -> float:
        if self.groups is None:
            return excess_errors_p(self.members, self.errors, self.strata)
        return association_p(self.members, self.errors, self.strata, self.groups, rng)


def confirm_error_slices(
    trials: Sequence[Trial], settings: ConfirmSettings, rng: np.random.Generator
) -> list[tuple[float, bool]]:
    """Decide LADDER's equation 2, e(slice) >> e(class), by a test. Return each q-value, and whether it is confirmed."""
    adjusted = q_values([trial.p_value(rng) for trial in trials])
    rate, min_gap = settings.false_discovery_rate, settings.min_gap
    return [(q, q <= rate and trial.gap >= min_gap) for trial, q in zip(trials, adjusted, strict=True)]


def confirm(
    candidates: Sequence[Candidate], half: Half, sample: Sample, settings: ConfirmSettings, rng: np.random.Generator
) -> list[Finding]:
    """Test the candidates on the testing half and its sample, and return the findings, the most important first."""
    (every, classes), rate = _trials(candidates, half), settings.false_discovery_rate
    tested = [candidate for candidate in candidates if candidate.tested]
    trials = [trial for trial, candidate in zip(every, candidates, strict=True) if candidate.tested]
    results = zip(verify_names(tested, sample, rate, rng), confirm_error_slices(trials, settings, rng), strict=True)
    explained = verify_explanations(candidates, sample, rate, rng)
    findings, untested = list[Finding](), list[Finding]()
    for candidate, trial, holds in zip(candidates, every, explained, strict=True):
        verified, (q, weak) = next(results) if candidate.tested else (False, (1.0, False))
        inside, outside = trial.accuracy(trial.members), trial.accuracy(~trial.members)
        finding = Finding(candidate, "rejected", verified, q, inside, outside, trial.gap, explanation_verified=holds)
        if weak:
            finding = _with_kind(replace(finding, status="confirmed"), classes, sample, rate, rng)
        elif verified and _is_suspected(finding, trial, settings, rng):
            finding = replace(finding, status="suspected")
        (findings if candidate.tested else untested).append(finding)
    return [*_by_importance(findings, trials), *untested]


def _trials(candidates: Sequence[Candidate], half: Half) -> tuple[list[Trial], dict[int, Examples]]:
    """Return each candidate's trial, and each class's examples without their feature vectors."""
    own, parts = defaultdict[int | None, list[int]](list), [list[Trial]() for _ in candidates]
    for at, candidate in enumerate(candidates):
        own[candidate.label].append(at)
    places = {label: [*own[label], *own[None]] for label in half.labels}
    tried = half.each({label: partial(_members, [candidates[at].rule for at in places[label]]) for label in places})
    for label, (examples, members) in tried.items():
        for at, inside in zip(places[label], members, strict=True):
            parts[at].append(Trial(inside, examples.errors, examples.margins, examples.strata, examples.groups))
    return [_join(found) for found in parts], {label: examples for label, (examples, _) in tried.items()}


def _members(rules: Sequence[Rule], examples: Examples) -> tuple[Examples, list[Bools]]:
    return examples.without_vectors(), [rule.holds(examples.observed) for rule in rules]


def _join(parts: Sequence[Trial]) -> Trial:
    if not parts:
        return Trial(np.empty(0, bool), np.empty(0, bool), np.empty(0), np.empty(0, int), None)
    if len(parts) == 1:  # which spares a copy
        return parts[0]
    return Trial._make(None if field[0] is None else np.concatenate(field) for field in zip(*parts, strict=True))


def _is_suspected(finding: Finding, trial: Trial, settings: ConfirmSettings, rng: np.random.Generator) -> bool:
    """Return whether the slice's margins are low, and its errors too few to rule out a gap that matters."""
    largest_gap = (finding.outside.value or 0) - finding.inside.interval[0]
    if finding.inside.size < _MIN_SUSPECTED or trial.gap < 0 or largest_gap < settings.min_gap:
        return False
    if finding.candidate.description:  # the test of its name has already shown that the margins follow it
        return True
    p = association_p(trial.members, -trial.margins, trial.strata, trial.groups, rng)
    return p <= settings.false_discovery_rate / _SUSPECTED_STRICTNESS


def _with_kind(
    finding: Finding, classes: Mapping[int, Examples], sample: Sample, rate: float, rng: np.random.Generator
) -> Finding:
    """Mark a slice as a shortcut if its attribute helps another class, or as hard if it hurts all classes."""
    candidate = finding.candidate
    if candidate.label is None:
        return replace(finding, kind="hard")
    if not finding.name_verified:
        return finding
    sampled = Counter(sample.examples.labels.tolist())
    others = [label for label in classes if label != candidate.label and (sampled[label] or not candidate.description)]
    others, helps = sorted(others, key=lambda label: -sampled[label])[:_MAX_CLASSES_HELPED], []
    attribute: Floats
    for label in others:
        if candidate.description:
            part = sample.of(label)
            examples, attribute = part.examples, part.embeddings @ candidate.description.direction
        else:
            examples = classes[label]
            attribute = candidate.rule.score(examples.observed)
            examples, attribute = examples.take(np.flatnonzero(~np.isnan(attribute))), attribute[~np.isnan(attribute)]
        p = association_p(attribute, examples.margins, examples.strata, examples.groups, rng)
        if p <= rate / len(others):
            helps.append(label)
    return replace(finding, kind="shortcut", helps=tuple(sorted(helps))) if helps else finding


def _by_importance(findings: Sequence[Finding], trials: Sequence[Trial]) -> list[Finding]:
    """Sort by status, then named before unnamed, then distinct before overlapping, then by gap times root size."""

    def shared(one: int, other: int) -> float:
        """Return the share of one slice's errors that the other holds, beyond what its size gives by chance."""
        first, second = trials[one], trials[other]
        wrong, by_chance = first.members & first.errors, second.members.mean()
        if not wrong.any() or by_chance == 1:
            return 0.0
        return float((second.members[wrong].mean() - by_chance) / (1 - by_chance))

    def importance(at: int) -> tuple[int, bool, bool, float]:
        finding = findings[at]
        # A slice whose errors lie in a higher one may be the same fault in other words, so it counts for less.
        weight = finding.gap * np.sqrt(finding.inside.size) * (1 - overlap[at][0] * _OVERLAP_DISCOUNT)
        status = ("rejected", "suspected", "confirmed").index(finding.status)
        return status, finding.name_verified, overlap[at][0] <= _OVERLAP_SHARE, weight

    overlap = [(0.0, 0)] * len(findings)  # the largest share of its errors that a higher slice holds, and that slice
    left, ordered = {at: importance(at) for at in range(len(findings))}, []
    while left:
        best = max(left, key=left.__getitem__)
        del left[best]
        share_above, above = overlap[best]
        ordered.append(replace(findings[best], overlaps=above if share_above > _OVERLAP_SHARE else None))
        for at in [at for at in left if findings[at].candidate.label == findings[best].candidate.label]:
            overlap[at] = max(overlap[at], (shared(at, best), len(ordered) - 1), key=lambda pair: pair[0])
            left[at] = importance(at)
    return ordered
