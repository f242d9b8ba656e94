"""A cause, which gathers what each step of the audit learns about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ladder_ray.core.scorers import Mark
from ladder_ray.core.slices import Evidence, Finding, Slice, slice_name, unnamed_group
from ladder_ray.discover.class_association import ClassAssociation
from ladder_ray.discover.class_groups import ClassGroup
from ladder_ray.discover.draws import Draw
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.discover.edits.use import Use
from ladder_ray.discover.sources.confounders.confounder import Confounder


@dataclass(frozen=True)
class EditTrial:
    """An edit of a cause's attribute, and what it did to the classifier's answers."""

    edit: Edit
    key: str  # changes when the edit would
    use: Use


@dataclass(frozen=True)
class Cause(Slice):
    """An attribute that goes with errors, or a confounder, which need not. It has a label if it hurts one class alone.

    A cause that is made of subgroups has the attribute of the first.
    """

    findings: tuple[Finding, ...]
    q_value: float
    errors_p_value: float  # that the errors alone, without the margins, are chance
    tells: ClassAssociation | None = None
    opposed: bool = False  # whether it helps the class that it gives away, and hurts another
    confounder: Confounder | None = None  # that it is, or that has much the same images
    trial: EditTrial | None = None
    misleads: bool = False  # whether it gives a class away, and the classifier follows it where it is wrong
    evidence: Evidence | None = None  # that the class can be told without it
    among: tuple[ClassGroup, ...] = ()  # the groups of classes that it is confined to
    worst_among: tuple[ClassGroup, ...] = ()  # if it spans the classes, those in which it does clearly more harm
    draw: Draw | None = None
    answer: int | None = None  # the wrong answer that it was found by, if by one
    id: str = ""  # its rank in the run, such as "c1"
    mark: Literal["fair", "forbid"] | None = None  # the user's

    @property
    def weak(self) -> list[Finding]:
        """The confirmed slices that are its own, and do not merely overlap one."""
        return [finding for finding in self.findings if finding.is_distinct]

    @property
    def excess_errors(self) -> float:
        return sum(finding.excess_errors for finding in self.weak)

    @property
    def importance(self) -> float:
        """Its size times the square of its gap, so that a small set with a large gap comes before a broad, mild one."""
        return self.excess_errors * abs(self.excess_errors) / max(sum(finding.inside.size for finding in self.weak), 1)

    @property
    def is_confounder(self) -> bool:
        """Whether the confounder's own scorer picks its images, and not one that was found by the errors."""
        return isinstance(self.attribute.scorer, Mark)

    @property
    def used(self) -> bool | None:
        return self.trial.use.used if self.trial else None

    @property
    def having(self) -> Sequence[Slice]:
        """The slices that together hold the images with its attribute, in any class."""
        return self.weak if self.attribute.is_of_one_class else [Slice(self.attribute, None)]

    def name(self, classes: Sequence[str]) -> str:
        class_name = None if self.label is None else classes[self.label]
        if not self.attribute.clause:
            return unnamed_group(class_name)
        name = slice_name(class_name, self.attribute.clause)
        if self.among:
            return f"{name}, among {self.among[0].name}{', and others' if self.among[1:] else ''}"
        return f"a group of {name}" if self.attribute.subgroup else name
