"""The records of a slice: a candidate when it is proposed, and a finding once it is tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis
from ladder_ray.core.rules import Rule
from ladder_ray.core.statistics import Proportion

Status = Literal["confirmed", "suspected", "rejected"]
Kind = Literal["shortcut", "hard", "weak"]


@dataclass(frozen=True)
class Explanation:
    """A VLM's description of a subgroup."""

    common: str  # what its images share
    difference: str  # what sets them apart from the other subgroups of its class
    description: EmbeddedHypothesis | None = None  # the difference, embedded; None if it cannot be checked


@dataclass(frozen=True)
class Candidate:
    """A slice that was proposed on the proposing half."""

    label: int | None  # None where it spans the classes
    source: str
    clause: str  # completes "cat images ..."
    rule: Rule
    description: EmbeddedHypothesis | None = None  # None for a property, a column, or a subgroup that no words fit
    retrieved: tuple[str, ...] = ()  # the sentences that led to it
    also: tuple[str, ...] = ()  # clauses of candidates that picked the same images
    subgroup: int | None = None  # its number in its class
    tested: bool = True  # False for a subgroup that did not look weak, which is only listed
    explanation: Explanation | None = None


@dataclass(frozen=True)
class Suggestion:
    """What the LLM proposed for a class, whether or not it was worth a test."""

    label: int | None
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Proposals:
    candidates: tuple[Candidate, ...] = ()
    suggestions: tuple[Suggestion, ...] = ()


@dataclass(frozen=True)
class Finding:
    """A candidate with the result of its test on the testing half."""

    candidate: Candidate
    status: Status
    name_verified: bool
    q_value: float
    inside: Proportion  # the accuracy on the slice
    outside: Proportion  # the same for the rest of its class
    gap: float  # how much more often the slice errs than the rest of its class
    kind: Kind = "weak"
    helps: tuple[int, ...] = ()  # for a shortcut, the classes that gain from the same attribute
    overlaps: int | None = None  # the index of a more important finding that holds most of its errors
    explanation_verified: bool = False

    def name(self, classes: Sequence[str]) -> str:
        """Return the name to show. A slice that passed its test is never named by words that failed theirs."""
        class_name = None if self.candidate.label is None else classes[self.candidate.label]
        if self.candidate.subgroup and not self.name_verified:
            return slice_name(class_name, f"in unnamed subgroup {self.candidate.subgroup}")
        if self.candidate.subgroup:  # the words describe it, but its figures are not those of all that they describe
            return slice_name(class_name, f"in subgroup {self.candidate.subgroup}, {self.candidate.clause}")
        if self.status != "rejected" and not self.name_verified:
            return f"an unnamed group of {slice_name(class_name, '').strip()}"
        return slice_name(class_name, self.candidate.clause)


def slice_name(class_name: str | None, clause: str) -> str:
    return f"images {clause}" if class_name is None else f"{class_name} images {clause}"
