"""Forward selection of the attributes that go with errors. Each must explain what the earlier ones do not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Candidate, Telling
from ladder_ray.core.statistics import (
    association_p,
    class_aurocs,
    correlation_within,
    error_gap,
    errors_p,
    excess_errors_p,
    q_values,
)
from ladder_ray.discover.attributes import Attribute, Sides
from ladder_ray.discover.max_t import ALL_CLASSES, PATTERN, MaxT, max_t
from ladder_ray.discover.thresholds import MIN_MEMBERS, TELLS_CLASS

_SAME = 0.5  # two sets of images are one fault if this share of one's errors is in the other, beyond chance
_INDEPENDENT = 0.3  # two attributes that correlate less than this are not two measures of one thing
_LARGEST_SLICE = 0.75  # as a share of its class (a round number)
_AS_GOOD = 0.85  # a rule that reaches this share of the best one's z-score parts the images as well; by trial
_ROUNDS, _SHORTLIST = 12, 12  # bounds on the time: attributes that are selected, and examined for each selection
_Hurt = tuple[int | None, int, float]  # a class or None for all, the sign of its weak side, and the q-value


@dataclass(frozen=True)
class Effect:
    """An attribute that goes with errors, and where."""

    having: Candidate
    lacking: Candidate
    signs: Mapping[int | None, int]  # by class, or None for all: 1 if those that have it are weak, -1 if the others are
    q_values: Mapping[int | None, float]
    p_value: float  # adjusted for all that was searched
    tells: Telling | None = None  # of the `attribute`
    opposed: bool = False  # whether it helps a class in which it is common, and hurts another

    @property
    def attribute(self) -> Candidate:
        """The side to speak of: the weak one, if it is the same in every class."""
        return self.having if 1 in self.signs.values() else self.lacking

    def side(self, label: int | None) -> Candidate:
        return replace(self.having if self.signs[label] > 0 else self.lacking, label=label)

    def weak(self, members: Bools, labels: Ints) -> Bools:
        """Return which images are on a weak side, given those that have the attribute. All (n,)"""
        signs = np.full(labels.max(initial=0) + 1, self.signs.get(None, 0))
        for label, sign in self.signs.items():
            if label is not None and label < len(signs):
                signs[label] = sign
        return np.asarray(signs[labels] * (2 * members - 1) > 0)


@dataclass(frozen=True)
class Selected:
    """An effect on the images that are being searched."""

    effect: Effect
    members: Bools
    scores: Floats

    @classmethod
    def of(cls, effect: Effect, examples: Examples) -> "Selected":
        """For images that the encoder has not seen, on which the rule is all that is known of the attribute."""
        members = effect.having.rule.holds(examples.observed)
        return cls(effect, members, members.astype(float))


def shared_errors(one: Bools, other: Bools, examples: Examples, weights: Floats) -> float:
    """Return the share of one set's errors that the other holds, beyond what chance gives it in the same strata."""
    wrong, strata = weights * (one & examples.errors), examples.strata
    shares = np.bincount(strata, weights * other) / np.maximum(np.bincount(strata, weights), 1e-12)
    return float(wrong @ (other - shares[strata]) / max(float(wrong @ (1 - shares[strata])), 1e-9))


def same_fault(one: Bools, other: Bools, examples: Examples, weights: Floats) -> bool:
    return shared_errors(one, other, examples, weights) > _SAME


def as_scored(members: Bools, scores: Floats, labels: Ints) -> Bools:
    """In each class, mark as many of the highest scorers as there are members. All (n,)

    A rule reads the classifier's features, so its members would be weak whatever the words were. These are not.
    """
    marked = np.zeros(len(members), bool)
    for rows in rows_by(labels):
        marked[rows[np.argsort(-scores[rows], kind="stable")[: members[rows].sum()]]] = True
    return marked


def attribute_gap(members: Bools, scored: Bools, examples: Examples, weights: Floats) -> float:
    """Estimate how much more often the members err for having the attribute, and not for being picked by a rule.

    The gap of the images that are `as_scored` is too small, since the encoder is often wrong. So it is divided by how
    far the two agree, as for an instrumental variable.
    """
    gap, agreement = (error_gap(scored, outcome, examples.strata, weights) for outcome in (examples.errors, members))
    return gap / agreement if agreement > 0 else 0.0


class _Option(NamedTuple):
    scope: int
    column: int
    sides: Sides
    by_rule: float  # the z-score of its rule's members
    by_name: float  # the z-score of its own scores, times how well its words fit those members


def _best_first(options: Sequence[_Option]) -> list[_Option]:
    """An attribute that merely goes with the true one parts the images less well. Among equals, the words decide."""
    bar = _AS_GOOD * max((one.by_rule for one in options), default=0)
    return sorted(options, key=lambda one: (one.by_rule < bar, -one.by_name))


class Search:
    """One family of attributes on one set of images."""

    def __init__(
        self,
        attributes: Sequence[Attribute],
        examples: Examples,
        weights: Floats,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._attributes, self._examples, self._weights = attributes, examples, weights
        self._confirm, self._rng = settings.confirm, rng
        everywhere = np.ones(len(examples), bool)
        held_out = [everywhere if one.held_out is None else one.held_out for one in attributes]
        self._scores = np.reshape([one.scores for one in attributes], (-1, len(examples))).T
        self._held_out = np.reshape(held_out, self._scores.T.shape).T
        self._labels, self._strata = np.unique(examples.strata, return_inverse=True)
        own = np.bincount(self._strata, examples.labels == examples.strata)  # small classes share a stratum
        self._searched = (own >= settings.discover.min_images) & (own == np.bincount(self._strata))
        # Images break their class's pattern if they have what it lacks, or lack what it has.
        self._excess = (class_aurocs(self._scores, examples.strata, weights) - 0.5) * self._searched[:, None]
        self._patterns = -self._excess * (np.abs(self._excess).max(axis=0, initial=0) >= TELLS_CLASS - 0.5)

    def effects(self, rate: float, covariates: Floats, known: Sequence[Selected] = ()) -> list[Effect]:
        """Return the `known` effects and then the new ones. The chance of a new one, where there is none, is `rate`.

        An attribute must go with the margins beyond what the (n, g) `covariates` explain.
        """
        chosen, explained = list(known), [covariates, *(np.c_[one.members, one.scores] for one in known)]
        for _ in range(_ROUNDS if self._attributes else 0):
            arrays = (self._scores, self._held_out, self._patterns, self._searched, np.nan_to_num(np.hstack(explained)))
            test = max_t(*arrays, self._examples, rate, self._rng)
            options = _best_first(list(islice(self._options(test, rate), _SHORTLIST)))
            new = next(filter(None, (self._selected(test, one.scope, one.column, one.sides) for one in options)), None)
            if new is None:
                break
            chosen = self._merged(chosen, new)
            explained.append(np.c_[new.members, new.scores])
        return [one.effect for one in chosen]

    def _options(self, test: MaxT, rate: float) -> Iterator[_Option]:
        """Yield each significant attribute that has a true name, in its strongest scope."""
        # One that was tested on half of the images would otherwise lose to any other.
        strength = np.where(test.p_values <= rate, test.z, 0) / np.sqrt(self._held_out.mean(axis=0))
        for column in np.argsort(-strength.max(axis=0), kind="stable")[: np.count_nonzero(strength.any(axis=0))]:
            scope = int(np.argmax(strength[:, column]))
            signs = self._signs(test, scope, column)[self._strata]
            if sides := self._attributes[column].sides(signs * test.difficulty):
                by_rule = unit(signs * centre_within(sides.members, self._strata)) @ test.difficulty
                yield _Option(scope, column, sides, float(by_rule), float(strength[scope, column]) * sides.fit)

    def _signs(self, test: MaxT, scope: int, column: int) -> Floats:
        """Return, for each stratum, the direction in which the scope found the attribute to be harder."""
        z = test.by_stratum[:, column]
        if scope == ALL_CLASSES:
            return np.full(len(z), np.sign(test.residuals[:, column] @ test.difficulty))
        if scope == PATTERN:
            return np.asarray(np.sign(self._patterns[:, column]))
        return np.asarray(np.sign(z) * (np.arange(len(z)) == np.argmax(np.abs(z) * self._searched)))

    def _selected(self, test: MaxT, scope: int, column: int, sides: Sides) -> Selected | None:
        """Find the classes that the attribute hurts. Margins say less than errors, so the errors must follow too."""
        examples, scores, p = self._examples, self._scores[:, column], float(test.p_values[scope, column])
        if scope == ALL_CLASSES and sides.names is None:
            hurt: list[_Hurt] = [(None, int(self._signs(test, scope, column)[0]), p)]
        else:
            hurt = self._hurt_classes(test, column)
        hurt = [one for one in hurt if self._is_a_slice(sides, *one[:2])]
        signs, adjusted = {label: sign for label, sign, _ in hurt}, {label: q for label, _, q in hurt}
        effect = Effect(sides.having, sides.lacking, signs, adjusted, p)
        shown = as_scored(sides.members, scores, examples.labels)
        weak = [effect.weak(one, examples.labels) for one in (sides.members, shown)]
        if not signs or attribute_gap(weak[0], weak[1], examples, self._weights) < self._confirm.min_gap:
            return None
        common = self._labels[self._excess[:, column] >= TELLS_CLASS - 0.5].tolist()
        opposed = any(signs.get(label) == -1 for label in common) and 1 in signs.values()
        effect = replace(effect, tells=self._tells(effect, column, sides.members), opposed=opposed)
        return Selected(effect, sides.members, scores)

    def _tells(self, effect: Effect, column: int, members: Bools) -> Telling | None:
        """Decide by the attribute's own scores, since a rule on the classifier's features always knows the class."""
        sign = 1 if effect.attribute is effect.having else -1
        excess = sign * self._excess[:, column]
        shown = as_scored(members, self._scores[:, column], np.zeros(len(members), int)) == (sign > 0)
        known = self._weights * ~np.isnan(self._scores[:, column])
        having, sizes = (np.bincount(self._strata, weights) for weights in (known * shown, known))
        best, rates = int(np.argmax(excess)), having / np.maximum(sizes, 1e-12)
        # Among many classes, something may be common in one and yet leave the class in doubt.
        if excess[best] < TELLS_CLASS - 0.5 or rates[best] <= rates.sum() / 2:
            return None
        return Telling(int(self._labels[best]), float(having[best] / having.sum()))

    def _hurt_classes(self, test: MaxT, column: int) -> list[_Hurt]:
        """Test each class by itself, and return those that pass."""
        groups, blocks, places = self._examples.groups, rows_by(self._strata), np.flatnonzero(self._searched)
        signs, p_values = np.sign(test.by_stratum[places, column]).astype(int), []
        rate = self._confirm.false_discovery_rate
        for sign, rows in zip(signs, (blocks[at] for at in places), strict=True):
            x, y, own = sign * test.residuals[rows, column], test.difficulty[rows], self._strata[rows]
            p = association_p(x, y, own, None if groups is None else groups[rows], rate / len(places), self._rng)
            p_values.append(min(1, 2 * p))
        results = zip(self._labels[places].tolist(), signs.tolist(), q_values(p_values), strict=True)
        return [result for result in results if result[2] <= rate]

    def _is_a_slice(self, sides: Sides, label: int | None, sign: int) -> bool:
        """Return whether the weak side is a part of the class that stands out, and the name is true in that class."""
        if sides.names is not None and (label, sign) not in sides.names:
            return False
        rows = np.flatnonzero((label is None) | (self._examples.labels == label))
        members, strata = sides.members[rows], self._strata[rows]
        if min(members.sum(), (~members).sum()) < MIN_MEMBERS / 2:
            return False
        share = np.average(members == (sign > 0), weights=self._weights[rows])
        if share > _LARGEST_SLICE and sides.having.source != "column":  # the news would be that the few others are easy
            return False
        return (
            sides.true is None
            or excess_errors_p(members, sides.true[rows], strata) <= self._confirm.false_discovery_rate
        )

    def _merged(self, chosen: Sequence[Selected], new: Selected) -> list[Selected]:
        """Add an effect, unless an earlier one holds its errors. Then it is that one in other words, or its pair."""
        examples = self._examples
        weak, *earlier = (one.effect.weak(one.members, examples.labels) for one in (new, *chosen))
        if not chosen or not same_fault(weak, np.any(earlier, axis=0), examples, self._weights):
            return [*chosen, new]
        at = int(np.argmax([shared_errors(weak, other, examples, self._weights) for other in earlier]))
        first = chosen[at]
        having = replace(first.effect.having, also=(*first.effect.having.also, new.effect.having.clause))
        merged = self._pair(first, new, earlier[at], weak) or replace(
            first, effect=replace(first.effect, having=having)
        )
        return [*chosen[:at], merged, *chosen[at + 1 :]]

    def _pair(self, first: Selected, second: Selected, one: Bools, other: Bools) -> Selected | None:
        """Join two distinct attributes if the images that have both are weak, and those that have only one are not."""
        examples, scopes = self._examples, {*first.effect.signs, *second.effect.signs}
        if len(scopes) > 1 or abs(correlation_within(one, other, examples.strata)) > _INDEPENDENT:
            return None
        (label,) = scopes
        scope = examples.labels == label if label is not None else np.ones(len(one), bool)
        parts = [scope & part for part in (one & other, one & ~other, ~one & other, ~one & ~other)]
        a, b = (selected.effect.side(label) for selected in (first, second))
        lacks_a_phrase = any(side.description and side.description.sign < 0 for side in (a, b))
        if lacks_a_phrase or min(part.sum() for part in parts) < MIN_MEMBERS:
            return None
        both, *alone, neither = (np.average(examples.errors[part], weights=self._weights[part]) for part in parts)
        if max(alone) - neither > (both - neither) * _INDEPENDENT:
            return None
        level = self._confirm.false_discovery_rate / _ROUNDS
        for rows in (np.flatnonzero(scope & side) for side in (one, other)):
            part = examples.take(rows)
            if errors_p(parts[0][rows], part.errors, part.strata, part.groups, level, self._rng) > level:
                return None
        rule = Rule("pair", a.rule.threshold, pair=(a.rule, b.rule))
        joined = Candidate(None, "pair", f"{a.clause} and {b.clause}", rule)
        p = max(first.effect.p_value, second.effect.p_value)
        return Selected(Effect(joined, joined, {label: 1}, {label: p}, p), one & other, 1.0 * (one & other))
