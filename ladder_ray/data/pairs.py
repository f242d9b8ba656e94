"""The report of each image: a cell of DATA, or a text file that a cell names."""

import posixpath
import re
from collections.abc import Sequence
from functools import cache

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location, concurrently, refuse_unusable
from ladder_ray.data.cells import fold, is_missing
from ladder_ray.data.clinical_text import are_clinical, foreign_reports
from ladder_ray.data.columns import clean_path, image_paths
from ladder_ray.data.delimited import read_text
from ladder_ray.data.reports import Report
from ladder_ray.data.sheet import Sheet

MAX_REPORT = 100_000  # characters, which is some thirty pages
# The usual names of the column. The sections of a report may each have one.
_USUAL = (("report",), ("findings", "impression"), ("report_path",), ("report_file",), ("notes",), ("note",))
_USUAL_CAPTIONS = (("caption",), ("captions",), ("text",), ("txt",), ("sentence",), ("comment",))
_NUMBERED_CAPTION = re.compile(r"caption[ _-]?\d+", re.IGNORECASE)


def text_columns(sheet: Sheet, named: str | None) -> list[str]:
    if named:
        return [named]
    for names in (*_USUAL, *_USUAL_CAPTIONS):
        if found := [title for title in sheet.header if fold(title) in map(fold, names)]:
            return found
    if found := [title for title in sheet.header if _NUMBERED_CAPTION.fullmatch(title)]:
        return found
    raise InputError(
        f'{sheet.name} has no column "report". Name the one that holds the reports, or their paths, with '
        f"corpus.column. Its columns are: {some(sheet.header)}."
    )


def read_reports(
    sheet: Sheet, columns: Sequence[str], root: Location, encoding: str | None, are_reports: bool | None = None
) -> list[Report | None]:
    """Return each row's report, or None where it has none. Captions are kept whole, in any language."""
    texts = zip(*(_texts(sheet, column, root, encoding) for column in columns), strict=True)
    reports = ["\n\n".join(part for part in parts if not is_missing(part.strip())) for parts in texts]
    if long := [row for row, report in enumerate(reports) if len(report) > MAX_REPORT]:
        raise InputError(f"{sheet.where(long[0])}: the report is over the limit of {MAX_REPORT:,} characters.")
    if are_reports is None:
        are_reports = "caption" not in fold(columns[0]) or are_clinical(reports)
    if not are_reports:
        return list(map(Report.of_caption, reports))
    foreign = foreign_reports(reports, f"of {sheet.name}")
    parsed = cache(Report.of)  # the images of a study share theirs
    return [None if report in foreign else parsed(report) for report in reports]


def _texts(sheet: Sheet, column: str, root: Location, encoding: str | None) -> Sequence[str]:
    cells = sheet.column(column) if sheet.has(column) or "{" not in column else image_paths(sheet, column)
    given = [cell for cell in cells.counts if not is_missing(cell.strip())]
    endings = {posixpath.splitext(cell)[1].lower() for cell in given}
    if len(endings) == 1 and endings <= {".pdf", ".doc", ".docx", ".rtf", ".xml", ".html", ".json", ".dcm"}:
        raise InputError(f'{sheet.name}: "{column}" names {endings.pop()} files. Save the reports as plain .txt files.')
    if ".txt" not in endings:
        return cells

    def read(cell: str) -> str:
        refuse_unusable(cell)
        if not (file := root / clean_path(cell)).is_file():
            raise InputError(f"{sheet.where(cells.index(cell))}: the report {file} does not exist.")
        return read_text(file, encoding)

    texts = dict(zip(given, concurrently(read, given), strict=True))
    return [texts.get(cell, "") for cell in cells]
