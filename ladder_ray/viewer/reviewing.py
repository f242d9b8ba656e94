"""The routes that save something: a correction, a kept cause, a fair sign, a probe's count, or a selection."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field, StringConstraints

from ladder_ray.run.command_results import Probe
from ladder_ray.run.findings import Record
from ladder_ray.viewer.browsing import Opened, Selected
from ladder_ray.viewer.inspector import MODEL_LOCK
from ladder_ray.viewer.saved import Review, saved
from ladder_ray.viewer.workspace import OpenOutput
from ladder_ray.web.errors import RequestError

router = APIRouter(prefix="/api")
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Correction(BaseModel):
    id: str
    label: str | None  # None removes it
    shown: str | None  # the correction that the page showed


class Naming(BaseModel):
    id: str
    name: Name


class Fairness(BaseModel):
    id: str
    fair: bool


class Phrase(BaseModel):
    phrase: str


class Examples(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=200)


class NamedExamples(Examples):
    name: Name


class Exported(Record):
    file: str
    rows: int


@router.get("/review")
def review(opened: Opened) -> Review:
    return saved(opened)


@router.post("/corrections")
def correct(opened: Opened, change: Correction) -> Review:
    opened.catalogue.row_of(change.id)
    if change.label not in (None, *opened.catalogue.classes):
        raise RequestError(400, f'"{change.label}" is not one of the classes.')
    opened.workspace.review.correct(change.id, change.label, change.shown, opened.classes)
    return review(opened)


@router.post("/kept")
def keep(opened: Opened, cause: Naming) -> Review:
    with MODEL_LOCK:
        kept = opened.workspace.commands.defined(opened.name, _cause(opened, cause.id))
    opened.workspace.review.keep(kept.model_copy(update={"name": cause.name}))
    return review(opened)


@router.post("/names")
def rename(opened: Opened, kept: Naming) -> Review:
    opened.workspace.review.rename(kept.id, kept.name)
    return review(opened)


@router.post("/fair")
def mark_fair(opened: Opened, cause: Fairness) -> Review:
    opened.workspace.review.mark_fair(_cause(opened, cause.id), cause.fair, opened.workspace.follow)
    return review(opened)


@router.post("/probe")
def probe(opened: Opened, asked: Phrase) -> Probe:
    with MODEL_LOCK:
        return opened.workspace.commands.probe(opened.name, asked.phrase)


@router.post("/probe-like")
def probe_like(opened: Opened, examples: Examples) -> Probe:
    with MODEL_LOCK:
        return opened.workspace.commands.probe_like(opened.name, _ids(opened, examples))


@router.post("/kept-like")
def keep_like(opened: Opened, examples: NamedExamples) -> Review:
    with MODEL_LOCK:
        kept = opened.workspace.commands.defined_like(opened.name, _ids(opened, examples))
    opened.workspace.review.keep(kept.model_copy(update={"name": examples.name}))
    return review(opened)


@router.post("/export")
def export(opened: Opened, selection: Selected) -> Exported:
    rows = opened.rows(selection)
    if not len(rows):
        raise RequestError(400, "No image passes these filters, so there is nothing to export.")
    return Exported(file=str(opened.workspace.review.export(opened.exported(rows))), rows=len(rows))


def _ids(opened: OpenOutput, examples: Examples) -> list[str]:
    """Only the run's own, since a probe would take any other for the path of a file."""
    for key in examples.ids:
        opened.catalogue.row_of(key)
    return examples.ids


def _cause(opened: OpenOutput, key: str) -> str:
    opened.workspace.commands.unchanged()
    if key not in (one.id for one in opened.findings.causes):
        raise RequestError(404, f'This run has no cause "{key}".')
    return key
