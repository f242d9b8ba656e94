"""The user's own corpus: a text file with a sentence on each line, or a table or JSON file of captions."""

import json
import posixpath

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.sheet import read_sheet, read_text

MAX_SENTENCES = 1_000_000
_USUAL_COLUMNS = ("caption", "text", "sentence")


def read_corpus(file: Location, column: str | None) -> list[str]:
    """The distinct sentences, sorted. `column` names the field that holds them in a table or in JSON records."""
    names = (column,) if column else _USUAL_COLUMNS
    suffix = posixpath.splitext(file.name)[1].lower()
    if suffix in (".csv", ".tsv"):
        sheet = read_sheet(file, names)
        lines = sheet.column(next(name for name in names if sheet.has(name)))
    elif suffix in (".json", ".jsonl"):
        lines = [_field(record, names, f"{file.name}, record {at}") for at, record in enumerate(_records(file), 1)]
    else:
        lines = read_text(file).splitlines()
    sentences = sorted({" ".join(line.split()) for line in lines} - {""})
    if not sentences:
        raise InputError(f"The corpus {file} holds no sentences.")
    if len(sentences) > MAX_SENTENCES:
        raise InputError(f"The corpus {file} is over the limit of {MAX_SENTENCES:,} sentences. Give a sample of it.")
    return sentences


def _records(file: Location) -> list[object]:
    """JSON Lines, a JSON list, or COCO's captions, which are a list under "annotations"."""
    text = read_text(file)
    if file.name.lower().endswith(".jsonl"):
        return [_parse(line, file, at) for at, line in enumerate(text.split("\n")) if line.strip()]
    whole = _parse(text, file, 0)
    records = whole.get("annotations") if isinstance(whole, dict) else whole
    if not isinstance(records, list):
        raise InputError(f'{file.name} must hold a list of captions, by itself or under "annotations".')
    return records


def _parse(text: str, file: Location, lines_before: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{file.name}, line {lines_before + error.lineno}: not JSON ({error.msg}).") from error
    except RecursionError as error:
        raise InputError(f"{file.name} is nested too deeply to be a list of captions.") from error


def _field(record: object, names: tuple[str, ...], where: str) -> str:
    value = next((record[name] for name in names if name in record), None) if isinstance(record, dict) else record
    if not isinstance(value, str):
        raise InputError(f"{where}: no text under {some(names)}. Name the field with corpus.column.")
    return value
