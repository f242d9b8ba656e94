"""A confounder: a group of images that gives a class away, with its name and the edit that carries it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ladder_ray.core.appearance import Appearance
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.properties import PROPERTIES
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.data.headers import FIELDS, UNQUOTED
from ladder_ray.discover.confounders.groups import Detector, Group, class_told
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.discover.edits.fitting import Sides, fit_edit

_AS_CLEAR, _EMPTY_VALLEY = 1.25, 0.1  # times the deepest valley; and a depth past which none is clearer
_LONGEST_VALUE = 64  # characters of a header that are quoted, which is DICOM's limit for such a field


@dataclass(frozen=True)
class Confounder:
    place: int  # among the confounders
    detector: Detector
    label: int  # the class that it gives away
    clauses: tuple[str, str]  # complete "images ...", for the others and for the members; empty if it has no name
    p_value: float  # that it tells the class by chance, adjusted for the search
    valley: float
    edit: Edit | None

    @property
    def attribute(self) -> Candidate:
        source = "header" if self.detector.view == "header" else "confounder"
        return Candidate(None, source, self.clauses[1], Rule("confounder", key=str(self.place)))

    def against_the_pattern(self, label: int) -> Candidate:
        """The images of a class that it would mislead about: of its own class, those that lack it."""
        having = replace(self.attribute, label=label)
        return replace(having, clause=self.clauses[0], rule=having.rule.opposite()) if label == self.label else having


class Files(Protocol):
    """What is read again from the files of the images that are searched."""

    def donors(self, order: Ints, members: Bools, label: int) -> Donors:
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
            edit = fit_edit(sides, files.donors(order, sides.members[order], group.label), group.in_pixels.scores)
        if _is_not_the_subject(group, edit):
            found.append(_named(len(found), group, sides, edit, files))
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


def _named(place: int, group: Group, sides: Sides, edit: Edit | None, files: Files) -> Confounder:
    """With two classes both sides give one away, so the members become the side that has the mark."""
    detector, label, marked, clauses = group.detector, group.label, True, ("", "")
    if detector.view == "header":
        field, marked = FIELDS[detector.columns[0]], bool(detector.weight[0] > 0)
        having = int(np.argmax(sides.members == marked))
        clauses = _of_header(field, files.header(having).get(field, ""))
    elif detector.view == "dimensions":
        clauses = _of_dimensions(sides)
    elif edit:
        marked, clauses = edit.steps[0].of_members, edit.steps[0].words if edit.names_it else clauses
    if not marked and (other := class_told(~sides.members, sides.labels)) is not None:
        detector, label, edit = detector.opposite(), other, edit and edit.opposite()
    elif not marked:
        clauses = (clauses[1], clauses[0])
    return Confounder(place, detector, label, clauses, group.p_value, group.valley, edit)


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
