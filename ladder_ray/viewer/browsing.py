"""The routes that only look at a run."""

import math
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Header, Query, Request, Response

from ladder_ray.core.arrays import Ints
from ladder_ray.data.images import jpeg
from ladder_ray.run.findings import Record
from ladder_ray.run.runs import COLUMN
from ladder_ray.viewer.catalogue import Matrix, Summary
from ladder_ray.viewer.inspector import Inspection
from ladder_ray.viewer.overview import Overview, overview
from ladder_ray.viewer.selection import Selection
from ladder_ray.viewer.workspace import OpenOutput, Workspace
from ladder_ray.web.errors import RequestError


def _opened(
    request: Request, output: str | None = None, ladder_run: Annotated[str | None, Header()] = None
) -> OpenOutput:
    """A page says which run it shows. In another, its rows and its ids of causes would mean something else."""
    workspace: Workspace = request.app.state.workspace
    if ladder_run not in (None, workspace.stamp):
        raise RequestError(409, "The viewer has been started again, on other results. Reload the page.")
    return workspace.output(output)


def _selection(request: Request) -> Selection:
    return Selection.of(request.query_params.multi_items())


Opened = Annotated[OpenOutput, Depends(_opened)]
Selected = Annotated[Selection, Depends(_selection)]
Key = Annotated[str, Query(alias="image")]
router = APIRouter(prefix="/api")


class Listed(Record):
    row: int
    id: str
    split: str
    label: str
    original: str
    original_confidence: float
    repaired: str
    repaired_confidence: float
    earlier: str | None


class Detail(Listed):
    file: str | None
    group: str | None = None
    columns: dict[str, str | float | None]
    sets: list[str]
    place: int | None  # in the selection
    may_be_corrected: bool  # whether `label` may be a correction that the run has taken, and not the data's own


def _records(opened: OpenOutput, rows: Ints) -> list[dict[str, Any]]:
    return [{**one, "row": row} for row, one in zip(rows, opened.catalogue.table(rows).to_pylist(), strict=True)]


@router.get("/overview")
def first_screen(opened: Opened) -> Overview:
    return overview(opened)


@router.get("/summary")
def summary(opened: Opened, selection: Selected) -> Summary:
    return opened.catalogue.summary(opened.rows(selection))


@router.get("/matrix")
def matrix(opened: Opened, selection: Selected) -> Matrix:
    """It ignores the label and the answer, which a cell of it chooses."""
    return opened.catalogue.matrix(opened.rows(selection.model_copy(update={"label": None, "answer": None})))


@router.get("/rows")
def rows(
    opened: Opened,
    selection: Selected,
    start: Annotated[int, Query(ge=0)] = 0,
    count: Annotated[int, Query(ge=1, le=500)] = 100,
) -> list[Listed]:
    return list(map(Listed.model_validate, _records(opened, opened.rows(selection)[start : start + count])))


@router.get("/pictures/{row}")
def picture(opened: Opened, row: int, side: Annotated[int, Query(ge=16, le=2048)] = 320) -> Response:
    """It takes a row and never a path, so that only the run's own images can be had."""
    return Response(jpeg(opened.image(row), side), media_type="image/jpeg")


@router.get("/detail")
def detail(opened: Opened, selection: Selected, key: Key) -> Detail:
    catalogue, row = opened.catalogue, opened.catalogue.row_of(key)
    (record,) = _records(opened, np.array([row]))
    own = {name.removeprefix(COLUMN): value for name, value in record.items() if name.startswith(COLUMN)}
    columns = {name: None if isinstance(one, float) and not math.isfinite(one) else one for name, one in own.items()}
    place = next(iter(np.flatnonzero(opened.rows(selection) == row)), None)
    return Detail(
        **record,
        file=catalogue.file(row),
        columns=columns,
        sets=catalogue.sets_of(row),
        place=place,
        may_be_corrected=opened.workspace.may_have_corrected(record["id"]),
    )


@router.get("/neighbours")
def neighbours(opened: Opened, key: Key) -> list[Listed]:
    nearest = opened.inspector.neighbours(opened.catalogue.row_of(key))
    return list(map(Listed.model_validate, _records(opened, nearest)))


@router.get("/inspection")
def inspection(opened: Opened, key: Key) -> Inspection:
    row = opened.catalogue.row_of(key)
    return opened.inspector.inspect(opened.image(row), opened.catalogue.attributes_of(row))
