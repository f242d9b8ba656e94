"""The verdict's table: a row for each cause's weak images, with its figures on val and its evidence in a few words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ladder_ray.report.account import outcome_on_test, rate_of_the_rest
from ladder_ray.report.formatting import own_slices, percent, weak_images
from ladder_ray.run.findings import Cause, Change, Findings, Slice

HEADINGS = ("", "Where it fails", "Images", "Wrong", "Rest", "Errors", "Evidence")
LEGEND = "Rest: wrong among their classes' other images. Errors: share of all errors."
_THRESHOLD = re.compile(r" \([a-z]+ (over|under) [-\d.]+\)")  # of a measure, which the cause's card gives
_ON_TEST = {
    "agrees": "test agrees",
    "weaker": "weaker on test",
    "disagrees": "not on test",
    "open": "test unclear",
    None: "val only",
}


class Row(NamedTuple):
    id: str
    name: str
    images: str
    wrong: str
    rest: str
    errors: str
    evidence: str

    def sentence(self) -> str:
        figures = (
            f"It gets {self.wrong} of {self.images} wrong, against {self.rest}, which is {self.errors} of its errors"
        )
        opening = f"Cause {self.id}:" if self.id else "And"
        evidence = f"Evidence: {self.evidence}." if self.evidence else ""
        return " ".join(filter(None, (opening, f"{self.name}.", self.images and f"{figures}.", evidence)))


def rows_of(cause: Cause, findings: Findings) -> Iterator[Row]:
    all_errors = max(findings.val.size - findings.val.right, 1)

    def figures(size: int, right: int, rest: float | None) -> tuple[str, str, str, str]:
        return f"{size:,}", percent(1 - right / size), percent(rest), percent((size - right) / all_errors)

    inside = cause.val.inside
    if not inside.size:
        yield Row(cause.id, cause.name, "", "", "", "", _evidence(cause))
    elif sides := _opposite_sides(cause, findings):
        for side, key, evidence in zip(sides, (cause.id, ""), (_evidence(cause), ""), strict=True):
            yield Row(key, _THRESHOLD.sub("", side.name), *figures(side.size, side.right, _rest(side)), evidence)
    else:
        name = _THRESHOLD.sub("", weak_images(cause, findings)) + (
            f", perhaps {cause.guess} (untested)" if cause.guess else ""
        )
        yield Row(cause.id, name, *figures(inside.size, inside.right, rate_of_the_rest(cause.val)), _evidence(cause))


def first_row_on_test(cause: Cause, findings: Findings) -> Change | None:
    sides = _opposite_sides(cause, findings)
    return sides[0].test if sides else cause.change


def _opposite_sides(cause: Cause, findings: Findings) -> list[Slice]:
    """A shortcut hurts those of one class that have it and those of another that lack it. The worse side is first."""
    slices = own_slices(cause, findings)
    if len(slices) != 2 or len({part.weak for part in cause.classes}) != 2 or not cause.name_verified:
        return []
    return sorted(slices, key=lambda side: (side.accuracy or 0) - (side.rest_accuracy or 0))


def _rest(side: Slice) -> float | None:
    return None if side.rest_accuracy is None else 1 - side.rest_accuracy


def _evidence(cause: Cause) -> str:
    on_test = _ON_TEST[outcome_on_test(cause.test, cause.val.gap)] if cause.val.inside.size else "few errors so far"
    if cause.used is None:
        return on_test
    if on_test == _ON_TEST["agrees"]:
        return "test and edits agree" if cause.used else "test agrees, edits not"
    return f"{on_test}, edits {'agree' if cause.used else 'disagree'}"
