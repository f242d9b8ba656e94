"""From attributes and subgroups to causes: each is said once, and has the slices that it explains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from ladder_ray.core.arrays import centre_within, unit
from ladder_ray.core.examples import ByClass, Examples, Sample
from ladder_ray.core.settings import ConfirmSettings, Settings
from ladder_ray.core.slices import Candidate, Cause, Finding, Status
from ladder_ray.core.statistics import class_aurocs
from ladder_ray.discover.attributes import Attribute, Phrase, measured_attributes, visible
from ladder_ray.discover.confirm import Memberships, confirm_error_slices
from ladder_ray.discover.confounders.causes import as_cause, joined
from ladder_ray.discover.confounders.confounder import Confounder
from ladder_ray.discover.effects import Effect, Search, Selected, same_fault, shared_errors
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.subgroups import name_subgroups
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.thresholds import TELLS_CLASS

# The chance of a false cause is shared among three families, so that it holds for a whole audit too. The measured
# attributes and the subgroups get this share each, and the phrases, which are far more, get the rest.
_MINOR_SHARE = 0.2
_SAME_DIRECTION = 0.7  # subgroups are one cause if their directions' scores correlate this much over all images


class Found(NamedTuple):
    causes: tuple[Cause, ...]  # those that account for the most errors first
    findings: tuple[Finding, ...]  # the slices of each cause in turn, and then the others


@dataclass(frozen=True)
class Words:
    """What an audit with an encoder has to test and to name with."""

    sample: Sample
    bank: PhraseBank
    phrases: Sequence[Phrase]


def find_causes(
    val: ByClass,
    words: Words | None,
    subgroups: Sequence[Candidate],
    settings: Settings,
    rng: np.random.Generator,
    confounders: Sequence[Confounder] = (),
    concepts: Sequence[Attribute] = (),
) -> Found:
    """Test the reports' concepts, then the phrases on the encoder's sample, what is measured, and the subgroups."""
    rate, pooled, effects = settings.confirm.false_discovery_rate, val.of(None), list[Effect]()
    worded = rate * (1 - 2 * _MINOR_SHARE) / (2 if words and concepts else 1)
    if concepts:
        effects = Search(concepts, pooled, np.ones(len(pooled)), settings, rng).effects(
            worded, np.empty((len(pooled), 0))
        )
    if words:
        examples = words.sample.examples
        # The measured attributes compete here too, so that a phrase that merely goes with one does not take its place.
        attributes: list[Attribute] = [*measured_attributes(examples), *visible(words.phrases)]
        search = Search(attributes, examples, words.sample.weights, settings, rng)
        # Any phrase that goes with the class itself would otherwise be found.
        known = [Selected.of(effect, examples) for effect in effects]
        effects = search.effects(worded, words.bank.class_similarity(words.sample)[:, None], known)
    known = [Selected.of(effect, pooled) for effect in effects]
    taken = {(one.having.rule.key, one.having.rule.value) for one in effects}
    measured = [one for one in measured_attributes(pooled) if (one.rule.key, one.rule.value) not in taken]
    search = Search(measured, pooled, np.ones(len(pooled)), settings, rng)
    share = _MINOR_SHARE if words or concepts else 1 - _MINOR_SHARE
    effects = search.effects(rate * share, np.empty((len(pooled), 0)), known)
    return as_causes(effects, subgroups, rate * _MINOR_SHARE, val, pooled, words, settings, rng, confounders)


def as_causes(
    effects: Sequence[Effect],
    subgroups: Sequence[Candidate],
    subgroup_rate: float,
    images: ByClass,
    pooled: Examples,
    words: Words | None,
    settings: Settings,
    rng: np.random.Generator,
    confounders: Sequence[Confounder] = (),
) -> Found:
    """Count each effect's slices on `images`, test the subgroups there, and group them all. `pooled` samples them."""
    confirm, name = settings.confirm, _PositiveNames(words, settings.confirm.false_discovery_rate)
    sides = [name(effect.side(label), effect) for effect in effects for label in effect.signs]
    breaking = [one.against_the_pattern(label) for one in confounders for label in images.labels]
    memberships = Memberships.of([*sides, *subgroups, *breaking], images)
    findings, causes = list[Finding](), list[Cause]()
    for effect in effects:
        places = range(len(findings), len(findings) + len(effect.signs))
        own, cause = _of_effect(effect, places, memberships, name, confirm, rng)
        findings += own
        causes += filter(None, [cause])
    rest = range(len(sides), len(sides) + len(subgroups))
    tested = confirm_error_slices(memberships, rest, subgroup_rate, confirm.min_gap, rng)
    findings += name_subgroups(tested, words.sample, words.bank, confirm.false_discovery_rate) if words else tested
    loose = []
    for at in (at for at in rest if findings[at].status == "confirmed"):
        if (other := _explained_by(at, len(sides), causes, memberships, pooled)) is None:
            loose.append(at)
        else:
            findings[at] = replace(findings[at], overlaps=other)
            causes = [replace(one, slices=(*one.slices, at)) if other in one.slices else one for one in causes]
    causes += (_of_subgroups(group, findings, memberships, confirm, rng) for group in _alike(loose, findings, pooled))
    for confounder in confounders:
        places = range(len(findings), len(findings) + len(images.labels))
        own, cause = as_cause(confounder, places, memberships, pooled, confirm, rng)
        causes, findings = joined(cause, confounder, causes, [*findings, *own], pooled)
    return _in_order(causes, findings, memberships)


def _of_effect(
    effect: Effect,
    places: range,
    memberships: Memberships,
    name: "_PositiveNames",
    confirm: ConfirmSettings,
    rng: np.random.Generator,
) -> tuple[list[Finding], Cause | None]:
    """Return the findings of the effect's slices, which are at `places`, and its cause if any has errors enough."""
    trials, signs = {at: memberships.trial([at]) for at in places}, dict(zip(places, effect.signs.items(), strict=True))
    weak, rate = [at for at in places if trials[at].gap >= confirm.min_gap], confirm.false_discovery_rate
    p = memberships.trial(weak).p_value(rate, rng)
    shortcut, findings = effect.opposed and effect.tells is not None and p <= rate, []
    for at, (label, sign) in signs.items():
        status: Status = "confirmed" if at in weak else "suspected"
        finding = trials[at].finding(memberships.candidates[at], status, effect.q_values[label])
        if shortcut:
            helps = tuple(other for other, its in effect.signs.items() if its != sign and other is not None)
            finding = replace(finding, kind="shortcut", helps=helps)
        findings.append(replace(finding, kind="hard") if label is None else finding)
    if not weak:
        return findings, None
    # Unless it gives a class away, the attribute is named for the slices that have errors enough.
    told = places if effect.tells else weak
    attribute = name(replace(effect, signs=dict(signs[at] for at in told)).attribute, effect)
    attribute = memberships.candidates[told[0]] if len(told) == 1 else attribute
    return findings, Cause(attribute, tuple(places), effect.p_value, p, effect.tells, shortcut)


def _of_subgroups(
    places: tuple[int, ...],
    findings: Sequence[Finding],
    memberships: Memberships,
    confirm: ConfirmSettings,
    rng: np.random.Generator,
) -> Cause:
    """Subgroups that are alike take the name of the one with the most errors, if that is the name of most of them."""
    first = findings[max(places, key=lambda at: _excess_errors([at], memberships))]
    if len(places) == 1:
        return Cause(first.candidate, places, first.q_value, first.q_value)
    agreeing = sum(findings[at].candidate.clause == first.candidate.clause for at in places)
    description = first.candidate.description if 2 * agreeing > len(places) else None
    p = memberships.trial(places).p_value(confirm.false_discovery_rate, rng)
    return Cause(replace(first.candidate, label=None, description=description), places, first.q_value, p)


class _PositiveNames:
    """Names the images that lack an attribute by what they have instead, where a phrase is true of them."""

    def __init__(self, words: Words | None, rate: float) -> None:
        self._words, self._rate = words, rate

    @cached_property
    def _readings(self) -> Readings:
        assert self._words
        bank = self._words.bank
        return Readings.of(bank.beyond_classes(bank.vocabulary, None), self._words.sample, bank)

    def __call__(self, side: Candidate, effect: Effect) -> Candidate:
        if not (self._words and side.description and side.description.sign < 0):
            return side
        examples = self._words.sample.examples
        rows = np.flatnonzero((side.label is None) | (examples.labels == side.label))
        if found := self._readings.take(rows).describe(side.rule.holds(examples.observed)[rows], self._rate):
            return replace(side, clause=found.clause)
        # An encoder takes a class's own parts for everyday things, as it takes poles for wires. So the lack of one is
        # no name, unless the pixels bear it out or the thing itself hurts another class.
        sound = side.source != "vocabulary" or side.description.hypothesis.region or effect.opposed
        return side if sound else replace(side, clause="")


def _explained_by(
    at: int, sides: int, causes: Sequence[Cause], memberships: Memberships, pooled: Examples
) -> int | None:
    """Return the cause's slice that holds most of a subgroup's errors, or towards which it leans, if there is one.

    The slices of effects are the first `sides` candidates.
    """
    subgroup = memberships.candidates[at]
    assert subgroup.label is not None
    examples, members, _ = memberships.classes[subgroup.label]
    weights, others = (
        np.ones(len(examples)),
        [one for cause in causes for one in cause.slices if one < sides and one in members],
    )
    if others and same_fault(members[at], np.any([members[one] for one in others], axis=0), examples, weights):
        return max(others, key=lambda other: shared_errors(members[at], members[other], examples, weights))
    observed = pooled.observed.take(np.flatnonzero(pooled.labels == subgroup.label))
    inside = subgroup.rule.holds(observed).astype(int)
    for other in others if inside.any() else ():
        scores = memberships.candidates[other].rule.score(observed)[:, None]
        if class_aurocs(scores, inside, np.ones(len(inside)))[-1, 0] >= TELLS_CLASS:
            return other
    return None


def _alike(places: Sequence[int], findings: Sequence[Finding], pooled: Examples) -> Iterator[tuple[int, ...]]:
    """Group the subgroups that lie in the same direction from the rest of their classes."""
    if not places:
        return
    features, scores = centre_within(pooled.observed.features, pooled.labels, np.float32), []
    for candidate in (findings[at].candidate for at in places):
        rows = np.flatnonzero(pooled.labels == candidate.label)
        scores.append(features @ features[rows[candidate.rule.holds(pooled.observed.take(rows))]].sum(axis=0))
    towards = unit(np.stack(scores))
    count, groups = connected_components(towards @ towards.T >= _SAME_DIRECTION, directed=False)
    yield from (tuple(np.array(places)[groups == group].tolist()) for group in range(count))


def _excess_errors(places: Sequence[int], memberships: Memberships) -> float:
    trial = memberships.trial(places)
    return trial.gap * int(trial.members.sum())


def _in_order(causes: Sequence[Cause], findings: Sequence[Finding], memberships: Memberships) -> Found:
    causes = sorted(causes, key=lambda cause: -_excess_errors(cause.weak(findings), memberships))
    owners = {at: place for place, cause in enumerate(causes) for at in cause.slices}

    def rank(at: int) -> tuple[int, bool, int, float]:
        status = ("confirmed", "suspected", "rejected").index(findings[at].status)
        return (
            status,
            findings[at].overlaps is not None,
            owners.get(at, len(causes)),
            -_excess_errors([at], memberships),
        )

    new = {at: place for place, at in enumerate(sorted(range(len(findings)), key=rank))}
    return Found(
        tuple(replace(cause, slices=tuple(sorted(new[at] for at in cause.slices))) for cause in causes),
        tuple(replace(findings[at], overlaps=new.get(findings[at].overlaps)) for at in new),  # type: ignore[arg-type]
    )
