"""The record of which images a model learnt from, by their fingerprints. They never count as held out for it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from ladder_ray.core.location import Location
from ladder_ray.models import hub
from ladder_ray.run.findings import Record
from ladder_ray.run.formats import read_record

NAME = "learnt-from.json"


class _Learnt(Record):
    format: Literal[1] = 1
    images: tuple[str, ...]


def record_of(model: Location) -> Location:
    """It lies inside a model's folder, or beside a model that is one file."""
    return beside(model) if model.is_file() else model / NAME


def beside(file: Location) -> Location:
    return file.parent / f"{file.name}.{NAME}"


def learnt_by_name(model: str) -> set[str]:
    """For a model as a user names it: on a disk, in a store or on the hub. One of any other kind has no record."""
    if hub.hub_name(model):
        return learnt_by(file.parent) if (file := hub.optional_file(model, NAME)) else set()
    return learnt_by(Location.of(model)) if "://" in model or Path(model).expanduser().exists() else set()


def learnt_by(model: Location) -> set[str]:
    file = record_of(model)
    return set(read_record(file, _Learnt, 1).images) if file.is_file() else set()


def recorded(fingerprints: Iterable[str]) -> bytes:
    return _Learnt(images=tuple(sorted(set(fingerprints)))).model_dump_json().encode() + b"\n"
