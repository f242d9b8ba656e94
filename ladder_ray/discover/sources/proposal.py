"""A proposal is an attribute before its test, when it has scores but no threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.scorers import Column, Linear, Measure
from ladder_ray.core.slices import Attribute, attribute_key
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.cuts import best_cut

# Proposals are tested family by family, in this order. Phrases can be scored only on the encoder's sample.
Family = Literal["reported", "worded", "measured"]


@dataclass(frozen=True)
class Cut:
    """A proposal once it has a threshold."""

    attribute: Attribute
    members: Bools  # (n,): those that have it, as its scorer would find them if they were new images
    fit: float  # how well the words describe them, up to 1
    true: Bools | None = None  # (n,): for a phrase, those that the encoder takes it to be true of
    names: frozenset[tuple[int, int]] | None = None  # if not all, the classes and signs for which it is a true name
    is_exact: bool = False  # whether its witness alone says which images have it


class Proposal:
    family: ClassVar[Family]

    def witness(self, examples: Examples) -> Floats:
        """How much each image shows the attribute, by a measure that owes nothing to the classifier. -> (n,)"""
        raise NotImplementedError

    def is_testable(self, examples: Examples) -> bool:
        """Testing one that too few images differ in would only cost power."""
        scores = self.witness(examples)
        counts = np.unique(scores, return_counts=True)[1]
        return bool(len(scores) - counts.max() >= THRESHOLDS.min_members)

    def held_out(self, examples: Examples) -> Bools:
        """The images that it may be tested on. If errors led to it, those are the ones that had no part in that."""
        return np.full(len(examples), True)

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        """`difficulty` is (n,), high where the attribute is expected, and 0 in the classes that it spares.

        None if no name is true.
        """
        raise NotImplementedError


_Cuttable = TypeVar("_Cuttable", Measure, Column, Linear)


@dataclass(frozen=True)
class Measured(Proposal, Generic[_Cuttable]):
    """An attribute that is its own witness, so that its name is true by construction."""

    family = "measured"
    source: str
    definition: str
    scorer: _Cuttable
    clauses: Callable[[float], tuple[str, str]]  # from a threshold, the words for the images over it and under it
    fit: float = 0.5  # a measurement is always true but often a proxy, so it competes as a phrase of middling fit
    flag: int = 0  # as in `Attribute`

    @property
    def key(self) -> str:
        return attribute_key(self.source, self.definition)

    def witness(self, examples: Examples) -> Floats:
        return self.scorer(examples.observed)

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        rows = np.flatnonzero(difficulty)  # or a cut would be favoured that leaves the other classes whole
        if (
            not len(rows)
            or (threshold := best_cut(self.witness(examples)[rows], difficulty[rows], examples.strata[rows])) is None
        ):
            return None
        scorer = self.scorer.raised(threshold)
        attribute = Attribute(self.source, self.definition, scorer, *self.clauses(threshold), flag=self.flag)
        return Cut(attribute, scorer.holds(examples.observed), self.fit, is_exact=True)
