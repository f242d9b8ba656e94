"""An attribute is something that images have or lack. A slice is the images of a class that have one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.examples import Examples
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis
from ladder_ray.core.scorers import Scorer
from ladder_ray.core.statistics import Proportion

Status = Literal["confirmed", "suspected", "rejected"]
Kind = Literal["shortcut", "hard", "weak"]
# What shows that a class can be told without an attribute: the encoder by the classes' names, the classifier's
# features among images that are alike in it, or edits of a mark that lies away from the subject.
Evidence = Literal["encoder", "features", "mark"]


@dataclass(frozen=True)
class Explanation:
    """A VLM's description of a subgroup."""

    common: str  # what its images share
    difference: str  # what sets them apart from the other subgroups of its class
    description: EmbeddedHypothesis | None = None  # the difference, embedded; None if it cannot be checked
    verified: bool = False


@dataclass(frozen=True)
class Attribute:
    source: str
    definition: str  # what it is to its source, such as a phrase or a column. No threshold or side is part of that
    scorer: Scorer
    clause: str = ""  # completes "cat images ..."; empty if no words passed their test
    opposite_clause: str = ""  # the same for the images that lack it
    description: EmbeddedHypothesis | None = None  # the phrase that was tested, if one was
    retrieved: tuple[str, ...] = ()  # the sentences that led to it
    also: tuple[str, ...] = ()  # the clauses of other attributes that hold much the same errors
    subgroup: int | None = None  # its number in its class, if its scorer holds for that class alone
    explanation: Explanation | None = None
    guess: str = ""  # a clause that fits it best, if it has none that passed
    log_odds: Floats | None = None  # that each image of the encoder's sample has it, where they fall clearly in two
    flag: int = 0  # for a column of yes and no: 1 if it is the yes, and -1 if it is the no

    @property
    def key(self) -> str:
        return attribute_key(self.source, self.definition)

    @property
    def is_of_one_class(self) -> bool:
        """Whether its scorer means nothing outside the class that it was fitted in."""
        return self.subgroup is not None or self.source == "kinds"

    @property
    def is_a_lack(self) -> bool:
        """Whether its words only say what the images do not show."""
        return bool(self.description and self.description.sign < 0)

    def opposite(self) -> Self:
        return replace(
            self,
            scorer=self.scorer.opposite(),
            clause=self.opposite_clause,
            opposite_clause=self.clause,
            description=self.description and self.description.opposite(),
            log_odds=None if self.log_odds is None else -self.log_odds,
            flag=-self.flag,
        )


@dataclass(frozen=True)
class Slice:
    attribute: Attribute
    label: int | None  # None where it spans the classes

    @property
    def key(self) -> str:
        """Tells it from the other slices of its task."""
        return f"{self.attribute.key} {self.attribute.scorer.key} {self.label}"

    def scope(self, examples: Examples) -> Bools:
        """The images of its class. -> (n,)"""
        return np.full(len(examples), True) if self.label is None else np.asarray(examples.labels == self.label)

    def holds(self, examples: Examples) -> Bools:
        return self.scope(examples) & self.attribute.scorer.holds(examples.observed)

    def name(self, classes: Sequence[str]) -> str:
        class_name = None if self.label is None else classes[self.label]
        clause, subgroup = self.attribute.clause, self.attribute.subgroup
        if subgroup is None:
            return slice_name(class_name, clause) if clause else unnamed_group(class_name)
        if clause:  # the words describe it, but its figures are not those of all that they describe
            return slice_name(class_name, f"in subgroup {subgroup}, {clause}")
        return slice_name(class_name, f"in unnamed subgroup {subgroup}")


@dataclass(frozen=True)
class Finding(Slice):
    """A slice with the result of its test."""

    status: Status
    q_value: float
    inside: Proportion  # the accuracy on the slice
    outside: Proportion  # the same for the rest of its class
    excess_errors: float  # beyond those that its class's rate would give it
    kind: Kind = "weak"
    helps: tuple[int, ...] = ()  # for a shortcut, the classes that gain from the same attribute
    overlaps: str | None = None  # the key of the finding that holds most of its errors

    @property
    def is_distinct(self) -> bool:
        """Whether it is confirmed, and does not merely repeat another finding's errors."""
        return self.status == "confirmed" and self.overlaps is None


@dataclass(frozen=True)
class Suggestion:
    """What the LLM proposed for a class, whether or not it was worth a test."""

    label: int | None
    hypothesis: Hypothesis


def attribute_key(source: str, definition: str) -> str:
    """A name that does not change with the attribute's rank, its threshold or its side."""
    return f"a-{digest(source, definition)[:10]}"


def unnamed_group(class_name: str | None) -> str:
    return f"an unnamed group of {slice_name(class_name, '').strip()}"


def slice_name(class_name: str | None, clause: str) -> str:
    return f"images {clause}" if class_name is None else f"{class_name} images {clause}"
