"""Putting candidates to the test, on images that had no part in proposing them.

There are two claims, and each has its own test and its own false-discovery control: that the slice is weak, and that
its name is right.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Examples, Half, Sample
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import ConfirmSettings
from ladder_ray.core.slices import Candidate, Finding, Status
from ladder_ray.core.statistics import Proportion, association_p, excess_errors_p, proportion, q_values
from ladder_ray.discover.naming.verification import verify_explanations, verify_names

_FEWEST_TESTED = 4
_MOST_CLASSES_HELPED = 50
_REPEAT_DISCOUNT = 0.7
_MOSTLY = 0.5


@dataclass(frozen=True)
class Trial:
    """One candidate on the testing half: its class's images, or all of them."""

    members: Bools
    errors: Bools
    margins: Floats
    strata: Ints
    groups: Ints | None

    def accuracy(self, where: Bools) -> Proportion:
        return proportion(~self.errors[where], None if self.groups is None else self.groups[where])

    @property
    def gap(self) -> float:
        """The members' error rate less the rest's, within classes."""
        members = centre_within(self.members, self.strata)
        return float(members @ self.errors / (members @ members)) if members.any() else 0.0

    def p_value(self, rng: np.random.Generator) -> float:
        if self.groups is None:
            return excess_errors_p(self.members, self.errors, self.strata)
        return association_p(self.members, self.errors, self.strata, self.groups, rng)


def weakness(trials: Sequence[Trial], settings: ConfirmSettings, rng: np.random.Generator) -> list[tuple[float, bool]]:
    """Each trial's q-value, and whether its slice is confirmed: more errors than the rest, by a gap that matters."""
    adjusted = q_values([trial.p_value(rng) for trial in trials])
    return [
        (q, q <= settings.false_discovery_rate and trial.gap >= settings.min_gap)
        for trial, q in zip(trials, adjusted, strict=True)
    ]


def confirm(
    candidates: Sequence[Candidate], half: Half, sample: Sample, settings: ConfirmSettings, rng: np.random.Generator
) -> list[Finding]:
    """The findings, most important first."""
    (every, classes), rate = _trials(candidates, half), settings.false_discovery_rate
    tested = [candidate for candidate in candidates if candidate.tested]
    trials = [trial for trial, candidate in zip(every, candidates, strict=True) if candidate.tested]
    results = zip(verify_names(tested, sample, rate, rng), weakness(trials, settings, rng), strict=True)
    explained = verify_explanations(candidates, sample, rate, rng)
    findings, untested = [], []
    for candidate, trial, holds in zip(candidates, every, explained, strict=True):
        verified, (q, weak) = next(results) if candidate.tested else (False, (1.0, False))
        inside, outside = trial.accuracy(trial.members), trial.accuracy(~trial.members)
        status: Status = "confirmed" if weak else "rejected"
        if not weak and verified and _open_question(candidate, trial, inside, outside, settings, rng):
            status = "suspected"
        finding = Finding(candidate, status, verified, q, inside, outside, trial.gap, explanation_verified=holds)
        if candidate.tested:
            findings.append(_classify(finding, classes, sample, settings, rng) if weak else finding)
        else:
            untested.append(finding)
    return [*_by_importance(findings, trials), *untested]


def _trials(candidates: Sequence[Candidate], half: Half) -> tuple[list[Trial], dict[int, Examples]]:
    """And each class's examples, without their vectors."""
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
    if len(parts) == 1:
        return parts[0]
    groups = [part.groups for part in parts if part.groups is not None]
    return Trial(
        np.concatenate([part.members for part in parts]),
        np.concatenate([part.errors for part in parts]),
        np.concatenate([part.margins for part in parts]),
        np.concatenate([part.strata for part in parts]),
        np.concatenate(groups) if groups else None,
    )


def _open_question(
    candidate: Candidate,
    trial: Trial,
    inside: Proportion,
    outside: Proportion,
    settings: ConfirmSettings,
    rng: np.random.Generator,
) -> bool:
    """Whether the slice's margins are low, and its errors too few to say if that costs a gap that matters."""
    if inside.size < _FEWEST_TESTED or trial.gap < 0 or (outside.value or 0) - inside.interval[0] < settings.min_gap:
        return False
    if candidate.description:  # verifying its name has shown the margins to follow it
        return True
    return (
        association_p(trial.members, -trial.margins, trial.strata, trial.groups, rng)
        <= settings.false_discovery_rate / 5
    )


def _classify(
    finding: Finding,
    classes: Mapping[int, Examples],
    sample: Sample,
    settings: ConfirmSettings,
    rng: np.random.Generator,
) -> Finding:
    """An attribute that hurts one class and helps another is a shortcut. One that hurts them all makes images hard."""
    candidate = finding.candidate
    if candidate.label is None:
        return replace(finding, kind="hard")
    if not finding.name_verified:
        return finding
    sampled = Counter(sample.examples.labels.tolist())
    others = [label for label in classes if label != candidate.label and (sampled[label] or not candidate.description)]
    others, helps = sorted(others, key=lambda label: -sampled[label])[:_MOST_CLASSES_HELPED], []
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
        if p <= settings.false_discovery_rate / len(others):
            helps.append(label)
    return replace(finding, kind="shortcut", helps=tuple(sorted(helps))) if helps else finding


def _by_importance(findings: Sequence[Finding], trials: Sequence[Trial]) -> list[Finding]:
    """By status, then the named, then the gap weighed by the slice's size.

    A slice counts for less as its errors lie in one above it. If most do, it may be the same fault in other words,
    and it comes after the distinct faults.
    """

    def shared(one: int, other: int) -> float:
        """The share of one slice's errors that the other holds, beyond what its size would give it."""
        mine, theirs = trials[one], trials[other]
        wrong, by_chance = mine.members & mine.errors, theirs.members.mean()
        if not wrong.any() or by_chance == 1:
            return 0.0
        return float((theirs.members[wrong].mean() - by_chance) / (1 - by_chance))

    def importance(at: int) -> tuple[int, bool, bool, float]:
        finding = findings[at]
        weight = finding.gap * np.sqrt(finding.inside.size) * (1 - repeated[at][0] * _REPEAT_DISCOUNT)
        standing = ("rejected", "suspected", "confirmed").index(finding.status)
        return standing, finding.name_verified, repeated[at][0] <= _MOSTLY, weight

    repeated = [(0.0, 0)] * len(findings)  # the most of its errors that one slice above it holds, and which
    left, ordered = {at: importance(at) for at in range(len(findings))}, []
    while left:
        best = max(left, key=left.__getitem__)
        del left[best]
        share_above, above = repeated[best]
        ordered.append(replace(findings[best], overlaps=above if share_above > _MOSTLY else None))
        for at in [at for at in left if findings[at].candidate.label == findings[best].candidate.label]:
            repeated[at] = max(repeated[at], (shared(at, best), len(ordered) - 1), key=lambda pair: pair[0])
            left[at] = importance(at)
    return ordered
