"""A confounder as a cause. It needs no errors to be one, but it may explain those of causes that were found by them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import Bools
from ladder_ray.core.examples import Examples
from ladder_ray.core.settings import ConfirmSettings
from ladder_ray.core.slices import Cause, Finding, Telling
from ladder_ray.core.statistics import correlation_within, q_values
from ladder_ray.discover.confirm import Memberships
from ladder_ray.discover.confounders.confounder import Confounder
from ladder_ray.discover.effects import same_fault, shared_errors

_SAME_IMAGES = 0.5  # the correlation within classes from which two attributes are one
CLEAR_VALLEY, _SAME_MEMBERS = 0.25, 0.95  # a detector with so deep a valley is trusted over a rule that agrees less


def as_cause(
    confounder: Confounder,
    places: range,
    memberships: Memberships,
    pooled: Examples,
    confirm: ConfirmSettings,
    rng: np.random.Generator,
) -> tuple[list[Finding], Cause]:
    """Test the errors of each class's images that break its pattern, which are the candidates at `places`."""
    rate, trials = confirm.false_discovery_rate, [memberships.trial([at]) for at in places]
    p_values = [one.p_value(rate / len(places), rng) if one.gap >= confirm.min_gap else 1.0 for one in trials]
    findings = [
        trial.finding(memberships.candidates[at], "confirmed" if q <= rate else "rejected", q)
        for at, trial, q in zip(places, trials, q_values(p_values), strict=True)
    ]
    weak = {at: one.candidate.label or 0 for at, one in zip(places, findings, strict=True) if one.is_distinct}
    shortcut = confounder.label in weak.values() and len(weak) > 1
    for at, label in weak.items() if shortcut else ():
        helps = (other for other in weak.values() if (other == confounder.label) != (label == confounder.label))
        findings[at - places.start] = replace(findings[at - places.start], kind="shortcut", helps=tuple(helps))
    members = confounder.attribute.rule.holds(pooled.observed)
    sizes = np.bincount([*memberships.classes], [len(one.examples) for one in memberships.classes.values()])
    rates = np.bincount(pooled.labels, members, len(sizes)) / np.maximum(
        np.bincount(pooled.labels, None, len(sizes)), 1
    )
    tells = Telling(confounder.label, float((rates * sizes)[confounder.label] / (rates @ sizes)))
    p = memberships.trial(weak).p_value(rate, rng) if weak else 1.0
    return findings, Cause(confounder.attribute, (*weak,), confounder.p_value, p, tells, shortcut, confounder.place)


def joined(
    new: Cause, confounder: Confounder, causes: Sequence[Cause], findings: Sequence[Finding], pooled: Examples
) -> tuple[list[Cause], list[Finding]]:
    """Add a confounder's cause, so that nothing is said twice. It takes in the causes that are it in other words.

    But a shortcut that has a verified name keeps its place, since words such as "in a forest" say more than any
    measurement. That is unless the confounder is a mark, or clearly holds other images.
    """
    members, weights, findings = new.attribute.rule.holds(pooled.observed), np.ones(len(pooled)), list(findings)

    def inside(places: Sequence[int]) -> Bools:
        candidates = (findings[at].candidate for at in places)
        parts = (
            one.rule.holds(pooled.observed) & ((one.label is None) | (pooled.labels == one.label)) for one in candidates
        )
        return np.asarray(np.any([np.zeros(len(pooled), bool), *parts], axis=0))

    def is_the_same(cause: Cause) -> bool:
        if same_fault(inside(cause.weak(findings)), members != (pooled.labels == confounder.label), pooled, weights):
            return True
        having = members & False if cause.attribute.subgroup else cause.attribute.rule.holds(pooled.observed)
        return abs(correlation_within(having, members, pooled.strata)) >= _SAME_IMAGES

    def keeps_its_place(cause: Cause) -> bool:
        if not (cause.opposed and cause.attribute.name_verified and cause.attribute.source != "property"):
            return False
        agreement = float(np.mean(cause.attribute.rule.holds(pooled.observed) == members))
        is_mark = confounder.edit and confounder.edit.is_local and confounder.edit.names_it
        return not is_mark and (confounder.valley > CLEAR_VALLEY or max(agreement, 1 - agreement) >= _SAME_MEMBERS)

    same = [one for one in causes if one.confounder is None and is_the_same(one)]
    if kept := next(filter(keeps_its_place, same), None):
        for at in new.slices:
            findings[at] = replace(findings[at], overlaps=kept.weak(findings)[0])
        changed = replace(kept, slices=(*kept.slices, *new.slices), confounder=confounder.place)
        return [changed if one is kept else one for one in causes], findings
    same = same if new.slices else []  # their errors are a finding of their own
    own, taken = {at: inside([at]) for at in new.slices}, [at for cause in same for at in cause.slices]
    for at in (at for at in taken if findings[at].status == "confirmed"):
        weak = inside([at])
        shares = {other: shared_errors(weak, images, pooled, weights) for other, images in own.items()}
        findings[at] = replace(findings[at], overlaps=max(shares, key=shares.__getitem__))
    others = [one for one in causes if not any(one is other for other in same)]
    return [*others, replace(new, slices=(*new.slices, *taken))], findings
