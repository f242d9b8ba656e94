"""Forward selection of the attributes that go with errors. Each must explain what the earlier ones do not."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.scorers import Both
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.statistics import (
    association_p,
    class_aurocs,
    correlation_within,
    error_gap,
    errors_p,
    excess_errors_p,
    q_values,
)
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.class_association import ClassAssociation, class_told
from ladder_ray.discover.class_groups import ClassGroup
from ladder_ray.discover.draws import common_wrong_answers, with_one_error
from ladder_ray.discover.max_t import ALL_CLASSES, ONE_GROUP, Hypotheses, MaxT, max_t
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val

_INDEPENDENT = 0.3  # two attributes that correlate less than this are not two measures of one thing
_AFFECTED = 2.5  # the z-score from which a class has a say in where an attribute is cut
_ROUNDS, _SHORTLIST = 20, 12  # bounds on the time: attributes that are selected, and examined for each selection


class _Part(NamedTuple):
    """All classes, one class, or a group of alike ones."""

    labels: tuple[int | None, ...]  # None stands for all
    rows: Ints
    group: ClassGroup | None = None


class _Affected(NamedTuple):
    part: _Part
    sign: int  # 1 if the images that have the attribute are the weak ones, and -1 if the others are
    q_value: float


@dataclass(frozen=True)
class Effect:
    """An attribute that goes with errors, and where."""

    attribute: Attribute
    signs: Mapping[int | None, int]  # by class, or None for all: 1 if those that have it are weak, -1 if the others are
    q_values: Mapping[int | None, float]
    p_value: float  # adjusted for all that was searched
    tells: ClassAssociation | None = None  # of the side that is `spoken_of`
    opposed: bool = False  # whether it helps a class in which it is common, and hurts another
    among: tuple[ClassGroup, ...] = ()  # if its classes were tested in these groups, and not one by one
    answer: int | None = None  # if it was tested against this wrong answer, and not against all errors

    @property
    def spoken_of(self) -> Attribute:
        """The weak side, if it is the same in every class."""
        return self.attribute if 1 in self.signs.values() else self.attribute.opposite()

    def weak_slice(self, label: int | None) -> Slice:
        return Slice(self.attribute if self.signs[label] > 0 else self.attribute.opposite(), label)

    def weak(self, members: Bools, labels: Ints) -> Bools:
        """Return which images are on a weak side, given those that have the attribute. All (n,)"""
        return np.asarray(self.signs_of(labels) * (2 * members - 1) > 0)

    def signs_of(self, labels: Ints) -> Ints:
        """0 for a class that it spares. (n,) -> (n,)"""
        signs = np.full(labels.max(initial=0) + 1, self.signs.get(None, 0))
        for label, sign in self.signs.items():
            if label is not None and label < len(signs):
                signs[label] = sign
        return np.asarray(signs[labels])


@dataclass(frozen=True)
class Selected:
    """An effect on the images that are being searched."""

    effect: Effect
    members: Bools
    scores: Floats

    @classmethod
    def of(cls, effect: Effect, examples: Examples) -> "Selected":
        """For images that the encoder has not seen, on which its scorer is all that is known of the attribute."""
        members = effect.attribute.scorer.holds(examples.observed)
        return cls(effect, members, members.astype(float))


def as_scored(members: Bools, scores: Floats, labels: Ints) -> Bools:
    """In each class, mark as many of the highest scorers as there are members. All (n,)

    A scorer reads the classifier's features, so its members would be weak whatever the words were. These are not.
    """
    marked = np.zeros(len(members), bool)
    for rows in rows_by(labels):
        marked[rows[np.argsort(-scores[rows], kind="stable")[: members[rows].sum()]]] = True
    return marked


def attribute_gap(members: Bools, scored: Bools, examples: Examples, weights: Floats) -> float:
    """Estimate how much more often the members err for having the attribute, and not for being picked by a scorer.

    The gap of the images that are `as_scored` is too small, since the encoder is often wrong. So it is divided by how
    far the two agree, as for an instrumental variable.
    """
    gap, agreement = (error_gap(scored, outcome, examples.strata, weights) for outcome in (examples.errors, members))
    return gap / agreement if agreement > 0 else 0.0


class _Option(NamedTuple):
    scope: int
    column: int
    cut: Cut
    by_members: float  # the z-score of its scorer's members
    by_name: float  # the z-score of its own scores, times how well its words fit those members


def _best_first(options: Sequence[_Option]) -> list[_Option]:
    """An attribute that merely goes with the true one parts the images less well. Among equals, the words decide.

    A phrase's scorer borrows from the margins, so an attribute that is known exactly is not held to its z-score.
    """
    bar = THRESHOLDS.as_good * max((option.by_members for option in options), default=0)
    return sorted(options, key=lambda option: (option.by_members < bar and not option.cut.is_exact, -option.by_name))


class Selection:
    """One family of attributes on one set of images."""

    def __init__(
        self, proposals: Sequence[Proposal], examples: Examples, weights: Floats, val: Val, rng: np.random.Generator
    ) -> None:
        self._proposals = [proposal for proposal in proposals if proposal.is_testable(examples)]
        self._examples, self._weights = examples, weights
        self._confirm, self._rng = val.settings.confirm, rng
        self._scores = np.reshape([proposal.witness(examples) for proposal in self._proposals], (-1, len(examples))).T
        self._held_out = np.reshape(
            [proposal.held_out(examples) for proposal in self._proposals], self._scores.T.shape
        ).T
        self._labels, self._strata = np.unique(examples.strata, return_inverse=True)
        own = np.bincount(self._strata, examples.labels == examples.strata)  # small classes share a stratum
        self._searched = (own >= val.settings.discover.min_images) & (own == np.bincount(self._strata))
        # Images break their class's pattern if they have what it lacks, or lack what it has.
        self._excess = (class_aurocs(self._scores, examples.strata, weights) - 0.5) * self._searched[:, None]
        self._patterns = -self._excess * (np.abs(self._excess).max(axis=0, initial=0) >= THRESHOLDS.tells_class - 0.5)
        blocks, self._has_many_classes = rows_by(self._strata), len(self._labels) > FEW_CLASSES
        self._classes = [_Part((int(self._labels[at]),), blocks[at]) for at in np.flatnonzero(self._searched)]
        groups = (
            _Part(group.labels, np.flatnonzero(np.isin(examples.labels, group.labels)), group)
            for group in val.class_groups
        )
        self._groups = [part for part in groups if len(part.rows) >= val.settings.discover.min_images]

    def effects(self, rate: float, covariates: Floats, known: Sequence[Effect] = ()) -> list[Effect]:
        """Return the `known` effects and then the new ones. The chance of a new one, where there is none, is `rate`.

        An attribute must go with the margins beyond what the earlier ones and the (n, g) `covariates` explain. Among
        many classes, it may instead go with one of the commonest wrong answers.
        """
        answers = common_wrong_answers(self._examples.labels, self._examples.answers)
        for_answers = rate * THRESHOLDS.minor_share if answers else 0
        effects = self._forward(rate - for_answers, covariates, known)
        for answer in answers:
            drawing = self._of_answer(answer)._forward(for_answers / len(answers), covariates, effects)
            effects += [replace(effect, answer=answer) for effect in drawing[len(effects) :] if effect.signs[None] > 0]
        return effects

    def _of_answer(self, answer: int) -> Self:
        """The same attributes against one wrong answer, over all classes together."""
        selection = copy(self)
        selection._examples, selection._classes, selection._groups = with_one_error(self._examples, answer), [], []
        return selection

    def _forward(self, rate: float, covariates: Floats, known: Sequence[Effect]) -> list[Effect]:
        chosen = [Selected.of(effect, self._examples) for effect in known]
        explained = [covariates, *map(self._explained_by, chosen)]
        classes, groups = ([part.rows for part in parts] for parts in (self._classes, self._groups))
        # Among many small classes, some always seem to have a pattern.
        patterns = None if self._has_many_classes or not self._classes else self._patterns
        tested = Hypotheses(self._scores, self._held_out, patterns, classes, groups)
        for _ in range(min(_ROUNDS, len(self._proposals))):
            test = max_t(tested, np.nan_to_num(np.hstack(explained)), self._examples, rate, self._rng)
            options = _best_first(list(islice(self._options(test, rate), _SHORTLIST)))
            new = next(filter(None, (self._selected(test, option) for option in options)), None)
            if new is None:
                break
            chosen = self._joined(chosen, new)
            explained.append(self._explained_by(new))
        return [selected.effect for selected in chosen]

    def _explained_by(self, selected: Selected) -> Floats:
        """Many classes share one slope, so those that an effect is confined to need a second."""
        values = np.column_stack([selected.members, selected.scores])
        if not self._has_many_classes or None in selected.effect.signs:
            return values
        return np.hstack([values, values * selected.effect.signs_of(self._examples.labels)[:, None]])

    def _options(self, test: MaxT, rate: float) -> Iterator[_Option]:
        """Yield each significant attribute that has a true name, in its strongest scope."""
        # One that was tested on half of the images would otherwise lose to any other.
        strength = np.where(test.p_values <= rate, test.z, 0) / np.sqrt(self._held_out.mean(axis=0))
        for column in np.argsort(-strength.max(axis=0), kind="stable")[: np.count_nonzero(strength.any(axis=0))]:
            scope = int(np.argmax(strength[:, column]))
            signs = self._signs(test, scope, column)
            if cut := self._proposals[column].cut(self._examples, signs * test.difficulty):
                by_members = unit(signs * centre_within(cut.members, self._strata)) @ test.difficulty
                yield _Option(scope, column, cut, float(by_members), float(strength[scope, column]) * cut.fit)

    def _parts(self, scope: int) -> list[_Part]:
        if scope == ALL_CLASSES:
            return [_Part((None,), np.arange(len(self._examples)))]
        return self._groups if scope == ONE_GROUP else self._classes

    def _signs(self, test: MaxT, scope: int, column: int) -> Floats:
        """Return, for each image, the direction in which the scope found the attribute to be harder. -> (n,)"""
        parts, signs = self._parts(scope), np.zeros(len(self._examples))
        z = np.array([test.z_within(part.rows, column) for part in parts])
        bar = min(np.abs(z).max(), _AFFECTED if len(parts) <= FEW_CLASSES else np.inf)
        for part, score in zip(parts, z, strict=True):
            signs[part.rows] = np.sign(score) * (abs(score) >= bar)
        return signs

    def _selected(self, test: MaxT, option: _Option) -> Selected | None:
        """Find the classes that the attribute hurts. Margins say less than errors, so the errors must follow too."""
        scope, column, cut = option.scope, option.column, option.cut
        examples, scores, p = self._examples, self._scores[:, column], float(test.p_values[scope, column])
        if cut.names is not None:  # its name is true of some classes only
            affected = self._affected(test, self._classes, column)
        elif scope == ALL_CLASSES:
            affected = [_Affected(self._parts(scope)[0], int(self._signs(test, scope, column)[0]), p)]
        else:
            affected = self._affected(test, self._parts(scope), column)
        affected = [found for found in affected if self._is_a_slice(cut, found.part, found.sign)]
        signs = {label: found.sign for found in affected for label in found.part.labels}
        q_values = {label: found.q_value for found in affected for label in found.part.labels}
        among = tuple(found.part.group for found in affected if found.part.group)
        effect = Effect(cut.attribute, signs, q_values, p, among=among)
        shown = as_scored(cut.members, scores, examples.labels)
        weak = [effect.weak(one, examples.labels) for one in (cut.members, shown)]
        if not signs or attribute_gap(weak[0], weak[1], examples, self._weights) < self._confirm.min_gap:
            return None
        tells = self._tells(effect, column, cut.members)
        common = self._labels[self._excess[:, column] >= THRESHOLDS.tells_class - 0.5].tolist()
        common += [tells.label] if tells else []
        opposed = any(signs.get(label) == -1 for label in common) and 1 in signs.values()
        return Selected(replace(effect, tells=tells, opposed=opposed), cut.members, scores)

    def _tells(self, effect: Effect, column: int, members: Bools) -> ClassAssociation | None:
        """Decide by the attribute's own scores, since a scorer on the classifier's features always knows the class."""
        scores = self._scores[:, column]
        shown = as_scored(members, scores, np.zeros(len(members), int)) == (1 in effect.signs.values())
        known = self._weights * ~np.isnan(scores)
        if (told := class_told(shown, self._strata, known)) is None or not self._searched[told]:
            return None
        having = np.bincount(self._strata, known * shown)
        return ClassAssociation(int(self._labels[told]), float(having[told] / having.sum()))

    def _affected(self, test: MaxT, parts: Sequence[_Part], column: int) -> list[_Affected]:
        """Test each class or group by itself, and return those that pass."""
        groups, rate, signs, p_values = self._examples.groups, self._confirm.false_discovery_rate, [], []
        for rows in (part.rows for part in parts):
            signs.append(int(np.sign(test.z_within(rows, column))))
            x, y, own = signs[-1] * test.residuals[rows, column], test.difficulty[rows], self._strata[rows]
            p = association_p(x, y, own, None if groups is None else groups[rows], rate / len(parts), self._rng)
            p_values.append(min(1, 2 * p))
        return [found for found in map(_Affected, parts, signs, q_values(p_values)) if found.q_value <= rate]

    def _is_a_slice(self, cut: Cut, part: _Part, sign: int) -> bool:
        """Return whether the weak side is a share of its classes that stands out, and the name is true in them."""
        if cut.names is not None and (part.labels[0], sign) not in cut.names:
            return False
        rows = part.rows
        members, strata = cut.members[rows], self._strata[rows]
        if min(members.sum(), (~members).sum()) < THRESHOLDS.min_members / 2:
            return False
        share = np.average(members == (sign > 0), weights=self._weights[rows])
        if share > THRESHOLDS.largest_slice and cut.attribute.source != "column":
            return False
        return (
            cut.true is None or excess_errors_p(members, cut.true[rows], strata) <= self._confirm.false_discovery_rate
        )

    def _joined(self, chosen: Sequence[Selected], new: Selected) -> list[Selected]:
        """Add an effect, or make a pair of it and an earlier one."""
        for place, earlier in enumerate(chosen):
            if pair := self._pair(earlier, new):
                return [*chosen[:place], pair, *chosen[place + 1 :]]
        return [*chosen, new]

    def _pair(self, first: Selected, second: Selected) -> Selected | None:
        """Join two distinct attributes if the images that have both are weak, and those that have only one are not."""
        examples, scopes = self._examples, {*first.effect.signs, *second.effect.signs}
        one, other = (selected.effect.weak(selected.members, examples.labels) for selected in (first, second))
        if len(scopes) > 1 or abs(correlation_within(one, other, examples.strata)) > _INDEPENDENT:
            return None
        (label,) = scopes
        scope = examples.labels == label if label is not None else np.ones(len(one), bool)
        parts = [scope & part for part in (one & other, one & ~other, ~one & other, ~one & ~other)]
        a, b = (selected.effect.weak_slice(label).attribute for selected in (first, second))
        has_a_lack = any(attribute.is_a_lack or attribute.flag < 0 for attribute in (a, b))
        if has_a_lack or min(part.sum() for part in parts) < THRESHOLDS.min_members:
            return None
        both, *alone, neither = (np.average(examples.errors[part], weights=self._weights[part]) for part in parts)
        if max(alone) - neither > (both - neither) * _INDEPENDENT:
            return None
        level = self._confirm.false_discovery_rate / _ROUNDS
        for rows in (np.flatnonzero(scope & side) for side in (one, other)):
            part = examples.take(rows)
            if errors_p(parts[0][rows], part.errors, part.strata, part.groups, level, self._rng) > level:
                return None
        definition = " ".join(sorted((a.key, b.key)))
        joined = Attribute("pair", definition, Both(first=a.scorer, second=b.scorer), f"{a.clause} and {b.clause}")
        p = max(first.effect.p_value, second.effect.p_value)
        return Selected(Effect(joined, {label: 1}, {label: p}, p), one & other, 1.0 * (one & other))
