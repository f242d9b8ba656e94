"""From proposals to causes: select, count the errors, name, and merge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import numpy as np

from ladder_ray.core.slices import Finding, Slice, Status
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.class_association import ClassAssociation
from ladder_ray.discover.merge import merged
from ladder_ray.discover.naming.names import with_names
from ladder_ray.discover.narrowing import drawn_answer, with_their_own_draws, worst_groups
from ladder_ray.discover.selection import Effect, Selection
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources import SOURCES
from ladder_ray.discover.sources.confounders.confounder import Confounder
from ladder_ray.discover.sources.proposal import Family, Measured, Proposal
from ladder_ray.discover.val import Val


class Found(NamedTuple):
    causes: tuple[Cause, ...]  # the most important first
    others: tuple[Finding, ...]  # the slices that were tested and are no cause's
    easy: tuple[Finding, ...] = ()  # images that the user has flagged, and that are easier than the others


@dataclass(frozen=True)
class Candidates:
    """All that may be a cause."""

    effects: Sequence[Effect] = ()
    subgroups: Sequence[Slice] = ()  # and kinds
    confounders: Sequence[Confounder] = ()


def propose(val: Val) -> list[Proposal]:
    return [proposal for source in SOURCES for proposal in source(val)]


def select_effects(val: Val, proposals: Sequence[Proposal], rng: np.random.Generator) -> list[Effect]:
    """Test each family in turn, given the effects so far. The families and the subgroups share the error rate."""
    reported, worded, measured = (
        [proposal for proposal in proposals if proposal.family == family] for family in get_args(Family)
    )
    rate, minor = val.settings.confirm.false_discovery_rate, THRESHOLDS.minor_share
    major = (1 - 2 * minor) / (2 if reported and worded else 1)
    weights, no_covariates = np.ones(len(val.pooled)), np.empty((len(val.pooled), 0))
    effects = Selection(reported, val.pooled, weights, val, rng).effects(rate * major, no_covariates)
    if worded and val.words:
        # The measured attributes compete here too, so that a phrase that merely goes with one does not take its place.
        sample = val.words.sample
        selection = Selection([*measured, *worded], sample.examples, sample.weights, val, rng)
        # Any phrase that goes with the class itself would otherwise be found.
        effects = selection.effects(rate * major, val.words.bank.class_similarity(sample)[:, None], effects)
    taken = {effect.attribute.key for effect in effects}
    measured = [proposal for proposal in measured if not (isinstance(proposal, Measured) and proposal.key in taken)]
    share = minor if reported or worded else 1 - minor
    return Selection(measured, val.pooled, weights, val, rng).effects(rate * share, no_covariates, effects)


def find_causes(val: Val, candidates: Candidates, rng: np.random.Generator) -> Found:
    slices = [effect.weak_slice(label) for effect in candidates.effects for label in effect.signs]
    for found in candidates.confounders:
        slices += [Slice(found.attribute, None), *found.exceptions(val.images.labels)]
    test = _Test(val, Memberships.of([*slices, *candidates.subgroups], val.images), rng)
    causes = [
        *map(test.of_effect, candidates.effects),
        *test.of_subgroups(candidates.subgroups),
        *map(test.of_confounder, candidates.confounders),
    ]
    causes = [_if_it_stands(cause) for cause in with_names(causes, val.words)]
    causes = [cause for cause in causes if cause.weak or cause.attribute.source != "kinds"]
    others = [finding for cause in causes if not (cause.weak or cause.confounder) for finding in cause.findings]
    causes, unflagged = _without_the_unflagged([cause for cause in causes if cause.weak or cause.confounder])
    easy = tuple(_other_side(cause.weak[0]) for cause in unflagged if not cause.among)
    causes = merged(causes, test.memberships, val.pooled)
    others += [finding for cause in causes for finding in cause.findings if finding.status == "rejected"]
    causes = with_their_own_draws([test.finished(cause) for cause in causes])
    return Found(tuple(sorted(causes, key=lambda cause: -cause.importance)), tuple(others), easy)


def _without_the_unflagged(causes: Sequence[Cause]) -> tuple[list[Cause], list[Cause]]:
    """Where the user's flags mark difficulties, the lack of one is only what is left of an easy set.

    A lack that hurts one class, as that of a chest tube does, is a cause like any other.
    """
    mark_difficulties = any(cause.attribute.flag > 0 and cause.weak for cause in causes)
    kept, unflagged = list[Cause](), list[Cause]()
    for cause in causes:
        is_broad = bool(cause.among) or any(finding.label is None for finding in cause.weak)
        is_unflagged = mark_difficulties and cause.attribute.flag < 0 and is_broad and not cause.tells
        (unflagged if is_unflagged else kept).append(cause)
    return kept, unflagged


def _other_side(finding: Finding) -> Finding:
    return replace(finding, attribute=finding.attribute.opposite(), inside=finding.outside, outside=finding.inside)


def _if_it_stands(cause: Cause) -> Cause:
    """With no name, a kind is only a region of the features, and a lack is only what is left of an easy set.

    Nor is most of a class a group in it.
    """
    if cause.confounder or cause.opposed:
        return cause

    def checked(finding: Finding) -> Finding:
        attribute, is_most = finding.attribute, finding.inside.size > finding.outside.size
        needs_words = attribute.source == "kinds" or (attribute.is_a_lack and not attribute.subgroup)
        return replace(finding, status="rejected") if not attribute.clause and (is_most or needs_words) else finding

    return replace(cause, findings=tuple(map(checked, cause.findings)))


class _Test:
    """Makes a cause of each kind of candidate, by the errors of its slices on all of val."""

    def __init__(self, val: Val, memberships: Memberships, rng: np.random.Generator) -> None:
        self._val, self.memberships, self._rng = val, memberships, rng
        self._rate, self._min_gap = val.settings.confirm.false_discovery_rate, val.settings.confirm.min_gap

    def of_effect(self, effect: Effect) -> Cause:
        """Its margins have passed their test, so a slice needs only errors enough."""
        findings, present = list[Finding](), {None, *self._val.images.labels}
        tested: list[Sequence[int | None]] = [group.labels for group in effect.among] or [
            (label,) for label in effect.signs
        ]
        for labels in tested:
            slices = [effect.weak_slice(label) for label in labels if label in present]
            status: Status = "confirmed" if self.memberships.contrast(slices).gap >= self._min_gap else "suspected"
            findings += self.memberships.together(slices, status, effect.q_values[labels[0]])
        findings = [replace(finding, kind="hard") if finding.label is None else finding for finding in findings]
        weak = [finding for finding in findings if finding.is_distinct]
        p_value = self._errors_p(weak)
        if opposed := effect.opposed and effect.tells is not None and p_value <= self._rate:
            findings = _as_shortcut(findings)
        # Unless it gives a class away, the attribute is named for the slices that have errors enough.
        told = findings if effect.tells or not weak else weak
        attribute = replace(effect, signs={part.label: effect.signs[part.label] for part in told}).spoken_of
        label = told[0].label if len(told) == 1 else None
        among = tuple(group for group in effect.among if any(part.label in group.labels for part in weak))
        cause = Cause(attribute, label, tuple(findings), effect.p_value, p_value, effect.tells, opposed)
        return replace(cause, among=among, answer=effect.answer)

    def of_subgroups(self, subgroups: Sequence[Slice]) -> Iterator[Cause]:
        """A baseline finder's are all that is tested, so they get the whole error rate."""
        rate = self._rate * (THRESHOLDS.minor_share if self._val.settings.discover.finder == "ladder" else 1)
        for finding in self.memberships.confirm(subgroups, rate, self._min_gap, self._rng):
            yield Cause(finding.attribute, finding.label, (finding,), finding.q_value, finding.q_value)

    def of_confounder(self, confounder: Confounder) -> Cause:
        """It has passed its test against the labels, and is a cause even if no image that breaks its pattern errs."""
        slices = confounder.exceptions(self._val.images.labels)
        if len(self._val.images.labels) <= FEW_CLASSES:
            findings = self.memberships.confirm(slices, self._rate, self._min_gap, self._rng)
        else:
            sides = ([part for part in slices if (part.label in confounder.labels) == own] for own in (True, False))
            findings = [finding for side in sides if side for finding in self._as_one(side, self._rate / 2)]
        weak = [finding for finding in findings if finding.is_distinct]
        if opposed := len(weak) > 1 and any(finding.label == confounder.label for finding in weak):
            findings = _as_shortcut(weak) + [finding for finding in findings if not finding.is_distinct]
        attribute, p_value, tells = confounder.attribute, self._errors_p(weak), None
        if confounder.label is not None:
            having = self.memberships.contrast([Slice(attribute, None)])
            share = np.mean(having.labels[having.members] == confounder.label)
            tells = ClassAssociation(confounder.label, float(share))
        return Cause(attribute, None, tuple(findings), confounder.p_value, p_value, tells, opposed, confounder)

    def _as_one(self, slices: Sequence[Slice], rate: float) -> list[Finding]:
        contrast = self.memberships.contrast(slices)
        p_value = contrast.p_value(rate, self._rng)
        is_weak = p_value <= rate and contrast.gap >= self._min_gap
        return self.memberships.together(slices, "confirmed", p_value) if is_weak else []

    def finished(self, cause: Cause) -> Cause:
        cause = replace(cause, findings=tuple(finding for finding in cause.findings if finding.status != "rejected"))
        if cause.attribute.subgroup and len(cause.weak) > 1:
            return replace(cause, errors_p_value=self._errors_p(cause.weak))
        if not (cause.weak and self._val.class_groups):
            return cause
        contrast = self.memberships.contrast(cause.weak)
        groups = self._val.class_groups if cause.weak[0].label is None else ()
        draw = drawn_answer(contrast, self._rate, self._rng)
        return replace(cause, worst_among=worst_groups(contrast, groups, self._rate), draw=draw)

    def _errors_p(self, slices: Sequence[Slice]) -> float:
        return self.memberships.contrast(slices).p_value(self._rate, self._rng) if slices else 1.0


def _as_shortcut(findings: Sequence[Finding]) -> list[Finding]:
    """What hurts one class helps those whose weak side is the other."""
    sides = [(finding.attribute.scorer.key, finding.label) for finding in findings]
    return [
        replace(
            finding,
            kind="shortcut",
            helps=tuple(label for other, label in sides if other != side and label is not None),
        )
        for finding, (side, _) in zip(findings, sides, strict=True)
    ]
