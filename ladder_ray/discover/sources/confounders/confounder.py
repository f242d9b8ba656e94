"""A confounder: a group of images that gives a class away, with its name and the edit that carries it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ladder_ray.core.appearance import Appearance
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.properties import PROPERTIES
from ladder_ray.core.scorers import Mark
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.data.headers import FIELDS, UNQUOTED
from ladder_ray.discover.class_association import class_told
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.discover.edits.fitting import Sides, fit_edit
from ladder_ray.discover.sources.confounders.groups import Group

_AS_CLEAR, _EMPTY_VALLEY = 1.25, 0.1  # times the deepest valley; and a depth past which none is clearer
_LONGEST_VALUE = 64  # characters of a header that are quoted, which is DICOM's limit for such a field


@dataclass(frozen=True)
class Confounder:
    scorer: Mark
    labels: tuple[int, ...]  # the classes that it gives away: one or, among many, several or none
    clauses: tuple[str, str]  # complete "images ...", for the others and for the members; empty if it has no name
    p_value: float  # that it tells the class by chance, adjusted for the search
    valley: float
    edit: Edit | None
    key: str = ""  # changes when its edit would

    @property
    def label(self) -> int | None:
        return self.labels[0] if len(self.labels) == 1 else None

    @property
    def attribute(self) -> Attribute:
        source = "header" if self.scorer.view == "header" else "confounder"
        return Attribute(source, self.scorer.key, self.scorer, self.clauses[1], self.clauses[0])

    @property
    def is_clear(self) -> bool:
        """Whether few images lie between its two groups, so that its scorer is nearly exact."""
        return self.valley <= THRESHOLDS.clear_valley

    def exceptions(self, classes: Sequence[int]) -> list[Slice]:
        """The images that it would mislead about: of its own classes those that lack it, and of others the rest."""
        having, lacking = self.attribute, self.attribute.opposite()
        if not self.labels:
            return [Slice(having, None)]
        return [Slice(lacking if label in self.labels else having, label) for label in classes]


class Files(Protocol):
    """What is read again from the files of the images that are searched."""

    def donors(self, order: Ints, members: Bools, labels: Sequence[int]) -> Donors:
        """`order` lists the images by preference, and `members` is in that order."""

    def header(self, image: int) -> Mapping[str, str]: ...


def confounders_of(groups: Sequence[Group], images: Appearance, labels: Ints, files: Files) -> tuple[Confounder, ...]:
    """Fit an edit to each group, and name it."""
    found = list[Confounder]()
    for group in groups:
        sides, edit = Sides(images, group.scores > 0, labels), None
        if group.in_pixels:
            # A donor has to be on its side beyond doubt, and the images near the threshold are the doubtful ones.
            order = np.argsort(np.abs(group.scores) < np.median(np.abs(group.scores)) / 2, kind="stable")
            edit = fit_edit(sides, files.donors(order, sides.members[order], group.labels), group.in_pixels.of_images)
        if _is_not_the_subject(group, edit):
            found.append(_named(group, sides, edit, files))
    return tuple(found)


def _is_not_the_subject(group: Group, edit: Edit | None) -> bool:
    """Where images are aligned, as digits are, the subjects' own shapes make clear groups too.

    So a group needs an edit that carries it, or must be about as clear in a view that holds no shape. A palette's cells
    cut even a gradual change of colour in two, so by itself that view shows only a mark.
    """
    if {view for view, _ in group.views} == {"palette"}:
        return bool(edit and edit.is_local)
    bar = max(_AS_CLEAR * group.valley, _EMPTY_VALLEY)
    return edit is not None or any(view not in ("places", "palette") and valley <= bar for view, valley in group.views)


def _named(group: Group, sides: Sides, edit: Edit | None, files: Files) -> Confounder:
    """With two classes both sides give one away, so the members become the side that has the mark."""
    scorer, labels, marked, clauses = group.scorer, group.labels, True, ("", "")
    if scorer.view == "header":
        field, marked = FIELDS[int(scorer.columns)], bool(scorer.weights[0] > 0)
        having = int(np.argmax(sides.members == marked))
        clauses = _of_header(field, files.header(having).get(field, ""))
    elif scorer.view == "dimensions":
        clauses = _of_dimensions(sides)
    elif edit:
        marked, clauses = edit.steps[0].of_members, edit.steps[0].words if edit.names_it else clauses
    if not marked and (other := class_told(~sides.members, sides.labels)) is not None:
        scorer, labels, edit = scorer.opposite(), (other,), edit and edit.opposite()
    elif not marked:
        clauses = (clauses[1], clauses[0])
    return Confounder(scorer, labels, clauses, group.p_value, group.valley, edit)


def _of_header(field: str, value: str) -> tuple[str, str]:
    if not value:
        return f"whose header gives the {field}", f"whose header gives no {field}"
    if field in UNQUOTED:
        return f"with another {field} in their header", f"with one {field} in their header"
    quoted = value[:_LONGEST_VALUE] if field in ("size", "JPEG quality") else f'"{value[:_LONGEST_VALUE]}"'
    return f"whose {field} is not {quoted}", f"whose {field} is {quoted}"


def _of_dimensions(sides: Sides) -> tuple[str, str]:
    logs = np.log(sides.images.dimensions)
    apart = (logs[sides.members].mean(axis=0) - logs[~sides.members].mean(axis=0)) / (logs.std(axis=0) + 1e-6)
    low, high = PROPERTIES[("size", "shape")[at := int(np.argmax(np.abs(apart)))]]
    return (low, high) if apart[at] > 0 else (high, low)
