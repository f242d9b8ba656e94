"""`report.html`: one file, with no script, that opens offline."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import zip_longest

import jinja2
import numpy as np
from numpy.typing import NDArray

from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.report.account import account, kept_account
from ladder_ray.report.advice import advice
from ladder_ray.report.commands import placed
from ladder_ray.report.formatting import (
    capital,
    counted,
    estimate_and_interval,
    headline,
    listed,
    others,
    percent,
    points,
    rate_and_interval,
    weak_images,
)
from ladder_ray.report.pictures import Picture
from ladder_ray.report.verdict import verdict
from ladder_ray.run.findings import Cause, Change, Contrast, Findings, Slice

# Slices with pictures, rows of a chart, and rows of the subgroups' table. They keep a report of 1,000 classes small.
MOST_SLICES, _MOST_CHARTED, _MOST_SUBGROUPS = 40, 12, 1000


@dataclass(frozen=True)
class Gallery:
    inside: tuple[Picture, ...]
    outside: tuple[Picture, ...]


@dataclass(frozen=True)
class Averages:
    """JPEGs: the mean of the images with a confounder, the mean of those without, and where they differ."""

    inside: bytes
    outside: bytes
    difference: bytes


@dataclass(frozen=True)
class EditedPicture:
    """An image, and the classifier's answers after an edit and after the edit's sham."""

    before: bytes
    after: bytes
    sham: bytes
    id: str
    label: str
    original: str
    predicted: str
    sham_predicted: str


@dataclass(frozen=True)
class Evidence:
    sides: Gallery | None = None
    averages: Averages | None = None
    edits: tuple[tuple[EditedPicture, ...], ...] = ()  # adding it, and removing it


@dataclass(frozen=True)
class Pictures:
    """Those of one output."""

    galleries: Mapping[str, Gallery] = field(default_factory=dict)  # by the id of a slice
    errors: Sequence[Picture] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)  # by the id of a cause
    kept: Mapping[str, Sequence[Picture]] = field(default_factory=dict)  # by the id of a kept slice
    unexplained: Sequence[Sequence[Picture]] = ()  # for each pair of label and answer


def environment(run: str = "RUN") -> jinja2.Environment:
    """`run` is the place that commands name."""
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("ladder_ray.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters.update(
        percent=percent,
        points=points,
        counted=counted,
        listed=listed,
        capital=capital,
        others=others,
        headline=headline,
        rate=rate_and_interval,
        estimate=estimate_and_interval,
        uri=lambda jpeg: "data:image/jpeg;base64," + base64.b64encode(jpeg).decode(),
        at_backticks=lambda text: re.split("`([^`]+)`", placed(text, run)),
    )
    found.globals.update(class_rows=_class_rows, verdict=verdict, advice=advice)
    return found


def _class_rows(cause: Cause, slices: Sequence[Slice]) -> list[tuple[str, NDArray[np.int64]]]:
    """Each class's name and its counts: (with the attribute and without, images and right answers).

    A cause that spans the classes lists only those that it hurts, so a last row holds the rest.
    """

    def counts(contrast: Contrast) -> NDArray[np.int64]:
        return np.array([(side.size, side.right) for side in (contrast.inside, contrast.outside)])

    rows = [(listed.name, counts(listed)) for listed in cause.classes]
    spans_classes = any(part.class_name is None and part.status == "confirmed" for part in slices)
    rest = counts(cause.val) - sum(listed for _, listed in rows)
    return [*rows, ("The other classes", rest)] if spans_classes and rest.any() else rows


def render(findings: Findings, pictures: Sequence[Pictures] = (), *, run: str = "RUN", shared: bool = False) -> str:
    parts = findings.by_output()
    sections = list(map(_sections, parts, pictures or [Pictures()] * len(parts)))
    template = environment(run).get_template("report.html")
    return template.render(findings=findings, shared=shared, sections=sections, version=version("ladder-ray"))


def _sections(findings: Findings, pictures: Pictures) -> dict[str, object]:
    """The arguments of the template's sections for one output."""
    by_id, subgroups = {one.id: one for one in findings.slices}, [one for one in findings.slices if one.subgroup]
    told = {name for cause in findings.causes[:MOST_SLICES] for name in cause.slices}
    return {
        "findings": findings,
        "errors": pictures.errors,
        "causes": [
            (
                cause,
                account(cause, findings),
                [by_id[name] for name in cause.slices],
                pictures.evidence.get(cause.id, Evidence()),
            )
            for cause in findings.causes[:MOST_SLICES]
        ],
        "kept": [(one, kept_account(one), pictures.kept.get(one.id, ())) for one in findings.kept],
        "unexplained": list(zip_longest(findings.unexplained, pictures.unexplained, fillvalue=())),
        "galleries": pictures.galleries,
        "unshown": [one for one in findings.with_status("confirmed", "suspected") if one.id not in told],
        "subgroups": sorted(subgroups[:_MOST_SUBGROUPS], key=lambda one: (one.class_name, one.subgroup)),
        "subgroup_count": len(subgroups),
        "chart": list(_chart(findings)),
    }


def _chart(findings: Findings) -> Iterator[tuple[str, list[tuple[str, Change]]]]:
    """Groups of rows. Of many classes, those that the repair hurts most are shown."""
    if (test := findings.repair.test) is None:
        return
    causes = [
        (f"{one.id}: {weak_images(one, findings)}", one.change)
        for one in findings.causes[:_MOST_CHARTED]
        if one.change and one.change.original.size
    ]
    classes = [(capital(one.name), one.test) for one in findings.classes if one.test and one.test.original.size]
    if len(classes) > _MOST_CHARTED:  # among many, some small ones are always all wrong by chance
        classes = [row for row in classes if row[1].original.size >= FEWEST_IN_A_CLASS]
    everything = [("All test images", test.overall)]
    if 0 < test.outside_slices.original.size < test.overall.original.size:
        everything.append(("Outside the causes", test.outside_slices))
    if kept := [
        (f"{one.id}: {one.name}", one.change) for one in findings.kept if one.change and one.change.original.size
    ]:
        yield "Kept slices", kept[:_MOST_CHARTED]
    if causes:
        yield "Causes", causes
    if len(classes) > _MOST_CHARTED and findings.repair.method == "none":
        classes.sort(key=lambda row: row[1].original.interval[1])
        yield f"The {_MOST_CHARTED} classes that are most surely weak", classes[:_MOST_CHARTED]
    elif len(classes) > _MOST_CHARTED:
        classes.sort(key=lambda row: (row[1].fixed - row[1].broken) / row[1].original.size)
        yield f"The {_MOST_CHARTED} classes that fare worst under the repair", classes[:_MOST_CHARTED]
    elif classes:
        yield "Classes", classes
    yield "Overall", everything
