"""The attributes that are tested against the margins: phrases, measured properties, and the user's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.properties import PROPERTIES
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.projection import RuleFitter
from ladder_ray.discover.thresholds import MIN_MEMBERS, best_cut

_MOST_CATEGORIES = 200  # of one column, the commonest first, since each is a column of scores (a round number)
_PROPERTY_FIT = 0.5  # a measurement is always true but often a proxy, so it competes as a phrase of middling fit


class Sides(NamedTuple):
    """An attribute once its score has a threshold."""

    having: Candidate
    lacking: Candidate
    members: Bools  # (n,): those that have it, as the rule would find them if they were new images
    fit: float  # how well the words describe them, up to 1
    true: Bools | None = None  # (n,): for a phrase, those that the encoder takes it to be true of
    names: frozenset[tuple[int, int]] | None = None  # if not all, the classes and signs for which it is a true name


class Attribute(Protocol):
    @property
    def scores(self) -> Floats:
        """How much each image shows the attribute, by a measure that owes nothing to the classifier. -> (n,)"""

    @property
    def held_out(self) -> Bools | None:
        """If errors led to the attribute, the images that had no part in that. -> (n,)"""

    def sides(self, difficulty: Floats) -> Sides | None:
        """Threshold it. `difficulty` is (n,), and high where the attribute is expected. None if no name is true."""


@dataclass(frozen=True)
class Measured:
    """A property of the pixels, or a column. Its name is true by construction."""

    rule: Rule
    examples: Examples
    held_out: None = None

    @property
    def scores(self) -> Floats:
        return self.rule.score(self.examples.observed)

    def sides(self, difficulty: Floats) -> Sides | None:
        if (threshold := best_cut(self.scores, difficulty, self.examples.strata)) is None:
            return None
        rule, source = replace(self.rule, threshold=threshold), "column" if self.rule.needs == "column" else "property"
        having, lacking = (Candidate(None, source, self._clause(one), one) for one in (rule, rule.opposite()))
        return Sides(having, lacking, rule.holds(self.examples.observed), 1 if source == "column" else _PROPERTY_FIT)

    def _clause(self, rule: Rule) -> str:
        if rule.value is not None:
            values = pd.unique(self.examples.observed.columns[rule.key])
            value, verb = rule.value, "is" if rule.sign > 0 else "is not"
            if rule.sign < 0 and len(values) == 2:
                value, verb = values[values != value][0], "is"
            return f'where {rule.key} {verb} "{value}"' if value else f"where {rule.key} {verb} missing"
        amount = rule.sign * rule.threshold
        digits = 12 if rule.needs == "column" else 2 if amount < 10 else 3
        text = np.format_float_positional(amount, precision=digits, fractional=False, trim="-")
        bound = f"{rule.key} {'over' if rule.sign > 0 else 'under'} {text}"
        return f"with {bound}" if rule.needs == "column" else f"{PROPERTIES[rule.key][rule.sign > 0]} ({bound})"


def measured_attributes(examples: Examples) -> list[Measured]:
    def rules() -> Iterator[Rule]:
        for key, values in examples.observed.columns.items():
            if values.dtype != object:
                yield Rule("column", key=key)
                continue
            counts = pd.Series(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            common = counts.index[counts >= MIN_MEMBERS][: 1 if len(counts) == 2 else _MOST_CATEGORIES]
            yield from (Rule("column", key=key, value=value) for value in common)
        yield from (Rule("pixels", key=key) for key in PROPERTIES if key in examples.observed.properties)

    return [one for one in (Measured(rule, examples) for rule in rules()) if pd.Series(one.scores).nunique() > 1]


@dataclass(frozen=True)
class Phrase:
    """A hypothesis, scored by the encoder's own embeddings."""

    source: str
    readings: Readings
    column: int
    fitter: RuleFitter
    held_out: Bools | None = None
    retrieved: tuple[str, ...] = ()

    @property
    def scores(self) -> Floats:
        return self.readings.scores[:, self.column]

    def sides(self, difficulty: Floats) -> Sides | None:
        description, true = self.readings.description(self.column), self.readings.true[:, self.column]
        rules = self.fitter.hypothesis_slices(description.direction, true)
        if (found := next((one for one in rules if self.readings.fits(one[1])[self.column]), None)) is None:
            return None
        rule, members = found
        having = Candidate(None, self.source, description.clause, rule, description, self.retrieved)
        opposite = description.opposite()
        lacking = replace(having, clause=opposite.clause, rule=rule.opposite(), description=opposite)
        return Sides(having, lacking, members, float(self.readings.fits(members)[self.column]), true)


def visible(phrases: Sequence[Phrase]) -> list[Phrase]:
    """Keep the phrases that are true of some images and not of others. Testing the rest would only cost power."""
    counts = (one.readings.true[:, one.column].sum() for one in phrases)
    return [
        one for one, count in zip(phrases, counts, strict=True) if MIN_MEMBERS <= count <= len(one.scores) - MIN_MEMBERS
    ]
