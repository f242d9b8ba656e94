"""The user's own corpus: sentences, captions or reports, in a text file, a table, or a folder of text files."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.settings import CorpusSettings
from ladder_ray.data.cells import fold, is_missing
from ladder_ray.data.clinical_text import are_clinical, foreign_reports
from ladder_ray.data.delimited import parse_json, read_json_lines, read_text
from ladder_ray.data.folders import Contents
from ladder_ray.data.reading import Data
from ladder_ray.data.reports import Report, common_concepts
from ladder_ray.data.sources import TABLE_SUFFIXES, format_of, open_table

MAX_SENTENCES = 1_000_000
_JSON_LINES = (".jsonl", ".ndjson")
_REPORTS = ("report", "findings", "impression")
_USUAL_COLUMNS = ("caption", "text", "sentence", "*_caption", *_REPORTS)
_NAMED_AS_REPORTS = re.compile("report|finding|impression|note", re.IGNORECASE)


@dataclass(frozen=True)
class Corpus:
    sentences: Sequence[str] = ()  # distinct and sorted. Of reports, the statements that something is there
    is_clinical: bool = False  # whether they come from reports
    reports: Mapping[int, Report] = field(default_factory=dict)  # the images' own, by their rows of DATA
    concepts: Sequence[str] = ()  # that those share


def read_corpus(place: Location, settings: CorpusSettings, encoding: str | None = None) -> Corpus:
    texts, are_reports = _texts(place, settings, encoding)
    if (are_reports or are_clinical(texts)) if settings.reports is None else settings.reports:
        english = set(texts) - foreign_reports(texts, f"in {place}")
        return Corpus(_statements(filter(None, map(Report.of, english)), str(place)), True)
    return Corpus(_distinct(texts, str(place)))


def corpus_of(data: Data, settings: CorpusSettings, test: Collection[int] = ()) -> Corpus:
    """Read the images' own reports. Those of the test split, or of the rows `test`, would give their labels away."""
    sheet = data.in_splits("train", "val") if data.splits else data.sheet.take(np.setdiff1d(data.sheet.rows, [*test]))
    column, where = str(settings.column), f'in the column "{settings.column}"'
    if not settings.reports and (settings.reports is False or "caption" in fold(column)):
        captions = list(sheet.column(column))
        if settings.reports is False or not are_clinical(captions):
            return Corpus(_distinct(captions, where))
    reports = data.reports(column, sheet.rows, are_reports=True)
    concepts = common_concepts(list(reports.values()), data.patients(list(reports)))
    return Corpus(_statements(reports.values(), where), True, reports, concepts)


def _statements(reports: Iterable[Report], where: str) -> list[str]:
    return _distinct((statement for report in reports for statement in report.abnormal or report.normal), where)


def _distinct(texts: Iterable[str], where: str) -> list[str]:
    sentences = sorted({" ".join(text.split()) for text in texts if not is_missing(text.strip())})
    if not sentences:
        raise InputError(f"The corpus {where} holds no sentences.")
    if len(sentences) > MAX_SENTENCES:
        raise InputError(f"The corpus {where} is over the limit of {MAX_SENTENCES:,} sentences. Give a sample of it.")
    return sentences


def _texts(place: Location, settings: CorpusSettings, encoding: str | None) -> tuple[list[str], bool]:
    """Return the corpus's texts, and whether their source says that they are reports."""
    if place.is_folder():
        names = [name for name in Contents.of(place).files if format_of(name) == ".txt"]
        return concurrently(lambda name: read_text(place / name, encoding), names), True
    suffix = format_of(place.name)
    if suffix in TABLE_SUFFIXES and suffix not in _JSON_LINES:
        sheet = open_table(place, (settings.column,) if settings.column else _USUAL_COLUMNS, encoding).sheet
        columns = _columns(sheet.header, settings.column, place.name)
        return [cell for column in columns for cell in sheet.column(column)], _are_reports(columns[0])
    if suffix not in (".json", *_JSON_LINES):
        text = read_text(place, encoding)
        lines = text.splitlines()
        are_reports = are_clinical(lines) if settings.reports is None else settings.reports
        return (_reports_in(lines) if are_reports else lines), are_reports
    texts, columns = [], [""]
    for number, record in enumerate(_records(place, encoding), start=1):
        where = f"{place.name}, record {number}"
        if isinstance(record, dict):
            columns = _columns(list(record), settings.column, where)
        for value in [record[column] or "" for column in columns] if isinstance(record, dict) else [record]:
            if not isinstance(value, str):
                raise InputError(f"{where}: it is not text.")
            texts.append(value)
    return texts, _are_reports(columns[0])


def _reports_in(lines: Sequence[str]) -> list[str]:
    """A text file has a report on each line, unless headings or broken sentences show that its lines run on."""
    filled = [line.strip() for line in lines if line.strip()]
    ended = sum(line.endswith((".", "!", "?")) for line in filled)
    runs_on = any(line.endswith(":") for line in filled) or 0 < ended < len(filled)
    return ["\n".join(lines)] if runs_on else filled


def _are_reports(column: str) -> bool:
    return bool(_NAMED_AS_REPORTS.search(column))


def _columns(header: Sequence[str], named: str | None, where: str) -> list[str]:
    kinds = [(fold(named),)] if named else [("caption",), ("text",), ("sentence",), ("*",), _REPORTS]
    for names in kinds:
        if found := [one for one in header if fold(one) in names or ("*" in names and fold(one).endswith("_caption"))]:
            return found
    raise InputError(f"{where}: no text under {named or some(_USUAL_COLUMNS)}. Name the field with corpus.column.")


def _records(file: Location, encoding: str | None) -> list[object]:
    """Read JSON Lines, a JSON list, or COCO's captions, which are a list under the key `annotations`."""
    if format_of(file.name) in _JSON_LINES:
        return list(read_json_lines(file, encoding).values())
    whole = parse_json(read_text(file, encoding), file.name)
    records = whole.get("annotations") if isinstance(whole, dict) else whole
    if not isinstance(records, list):
        raise InputError(f'{file.name} must hold a list of captions, by itself or under "annotations".')
    return records
