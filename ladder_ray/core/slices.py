"""The records of discovery: a slice is a candidate until it is tested and a finding after, and slices have causes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis
from ladder_ray.core.rules import Rule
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


@dataclass(frozen=True)
class Candidate:
    """A slice before its test."""

    label: int | None  # None where it spans the classes
    source: str
    clause: str  # completes "cat images ..."; empty if no words passed their test
    rule: Rule
    description: EmbeddedHypothesis | None = None  # None for a property, a column, or a subgroup that no words fit
    retrieved: tuple[str, ...] = ()  # the sentences that led to it
    also: tuple[str, ...] = ()  # the clauses of other attributes that hold much the same errors
    subgroup: int | None = None  # its number in its class
    explanation: Explanation | None = None

    @property
    def name_verified(self) -> bool:
        return bool(self.clause if self.subgroup is None else self.description)

    def name(self, classes: Sequence[str]) -> str:
        class_name = None if self.label is None else classes[self.label]
        if self.subgroup is None:
            return slice_name(class_name, self.clause) if self.clause else unnamed_group(class_name)
        if self.description:  # the words describe it, but its figures are not those of all that they describe
            return slice_name(class_name, f"in subgroup {self.subgroup}, {self.clause}")
        return slice_name(class_name, f"in unnamed subgroup {self.subgroup}")


@dataclass(frozen=True)
class Suggestion:
    """What the LLM proposed for a class, whether or not it was worth a test."""

    label: int | None
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Finding:
    """A candidate with the result of its test."""

    candidate: Candidate
    status: Status
    q_value: float
    inside: Proportion  # the accuracy on the slice
    outside: Proportion  # the same for the rest of its class
    kind: Kind = "weak"
    helps: tuple[int, ...] = ()  # for a shortcut, the classes that gain from the same attribute
    overlaps: int | None = None  # for a subgroup, the index of the finding that holds most of its errors
    explanation_verified: bool = False

    @property
    def is_distinct(self) -> bool:
        """Whether it is confirmed, and does not merely repeat another finding's errors."""
        return self.status == "confirmed" and self.overlaps is None


@dataclass(frozen=True)
class Telling:
    """An attribute gives a class away: this `share` of the val images that have it are of the class."""

    label: int
    share: float


@dataclass(frozen=True)
class Cause:
    """An attribute of images that goes with errors, or a confounder, which need not."""

    attribute: Candidate  # its words and its rule, or its first subgroup. It has a label if it hurts one class alone
    slices: tuple[int, ...]  # indices of findings
    q_value: float
    errors_p_value: float  # that the errors alone, without the margins, are chance
    tells: Telling | None = None
    opposed: bool = False  # whether it helps the class that it gives away, and hurts another
    confounder: int | None = None  # the index of the confounder that it is, or that has much the same images

    @property
    def is_confounder(self) -> bool:
        """Whether the confounder's own detector picks its images, and not a rule that was found by the errors."""
        return self.attribute.rule.needs == "confounder"

    def weak(self, findings: Sequence[Finding]) -> list[int]:
        """Return the indices of the confirmed slices that are its own, and do not merely overlap one."""
        return [at for at in self.slices if findings[at].is_distinct]

    def name(self, classes: Sequence[str]) -> str:
        one = self.attribute
        class_name = None if one.label is None else classes[one.label]
        if not one.name_verified:
            return unnamed_group(class_name)
        return f"{'a group of ' * bool(one.subgroup)}{slice_name(class_name, one.clause)}"


@dataclass(frozen=True)
class Ids:
    """The ids of one output's causes and slices, which are numbered over the whole run."""

    causes: tuple[str, ...]
    earlier_slices: int

    def of_slice(self, place: int) -> str:
        return f"s{self.earlier_slices + place + 1}"


def unnamed_group(class_name: str | None) -> str:
    return f"an unnamed group of {slice_name(class_name, '').strip()}"


def cause_id(place: int) -> str:
    return f"c{place + 1}"


def slice_name(class_name: str | None, clause: str) -> str:
    return f"images {clause}" if class_name is None else f"{class_name} images {clause}"
