"""The file of kept slices: YAML that a person reads, renames in and commits. docs/formats.md describes it."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ladder_ray.core.config import parse_yaml
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import Portable
from ladder_ray.run.locks import locked

FORMAT, MOST_SLICES, _MOST_BYTES = 1, 200, 2_000_000
_OPENING = f"""\
# Slices that Ladder tests in every audit with --set slices.file=THIS_FILE. You may change any id and name.
# A slice with a line such as "min_accuracy: 0.8" is held to that by `ladder check`.
format: {FORMAT}
slices:
"""
Side = Literal["with", "without"]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class KeptSlice(_Entry):
    id: str = Field(pattern=r"^\w[\w.-]{0,63}$")
    name: str = Field(min_length=1, max_length=500)
    min_accuracy: float | None = Field(None, gt=0, lt=1)
    classes: dict[str, Side] = {}  # which images of each class are in it. If empty, those of any class that have it
    kept_from: str | None = None  # the id and the name that it had in its run
    agreement: float | None = None  # with the images that it was kept from, as a Jaccard index, out of fold
    detector: Portable

    @model_validator(mode="after")
    def _needs_no_classifier(self) -> Self:
        if self.detector.needs_the_classifier:
            raise ValueError("its detector reads one classifier's features, so it would not hold for another")
        return self

    def is_same(self, other: "KeptSlice") -> bool:
        return (self.detector, self.classes) == (other.detector, other.classes)


class _File(_Entry):
    format: int
    slices: Annotated[tuple[KeptSlice, ...], Field(max_length=MOST_SLICES)] | None


def read_kept(file: Location) -> tuple[KeptSlice, ...]:
    if not file.is_file():
        raise InputError(f"The file of kept slices {file} does not exist. `ladder keep` writes one.")
    if file.info().size > _MOST_BYTES:
        raise InputError(f"{file} is over {_MOST_BYTES:,} bytes, too large for a file of kept slices.")
    return _parsed(file.read(), file)


def add_kept(file: Location, slices: Sequence[KeptSlice]) -> list[KeptSlice]:
    """Append those that the file lacks, so that the user's comments stay. Return each as the file has it."""
    if file.is_folder():
        raise InputError(f"{file} is a folder. Give --out a file, such as slices.yaml.")
    with locked(file):
        return _appended(file, slices)


def _appended(file: Location, slices: Sequence[KeptSlice]) -> list[KeptSlice]:
    is_new = not file.exists() or not file.info().size
    earlier = () if is_new else read_kept(file)
    listed = list(earlier)
    for one in (one for one in slices if not any(map(one.is_same, listed))):
        last = max((int(other.id[1:]) for other in listed if re.fullmatch("k[0-9]+", other.id)), default=0)
        listed.append(one.model_copy(update={"id": f"k{last + 1}"}))
    if len(listed) > MOST_SLICES:
        raise InputError(f"{file} would hold over {MOST_SLICES} slices. Remove some, or start another file.")
    if new := listed[len(earlier) :]:
        before = _OPENING.encode() if is_new else file.read().rstrip(b"\r\n") + b"\n"
        dashes = re.search(rb"^( *)- ", before, re.MULTILINE)
        content = before + textwrap.indent("\n".join(map(_text, new)), dashes[1].decode() if dashes else "").encode()
        with suppress(InputError):
            if list(_parsed(content, file)) == listed:
                new = []
        if new:
            raise InputError(f"Nothing can be appended to {file}. Save it as UTF-8, with its list of slices last.")
        file.write(content)
    return [next(filter(one.is_same, listed)) for one in slices]


def rename_kept(file: Location, key: str, name: str) -> None:
    """Only the name's own characters change, so the user's comments stay."""
    with locked(file):
        file.write(_renamed(file, key, name))


def _renamed(file: Location, key: str, name: str) -> bytes:
    slices = read_kept(file)
    if key not in (ids := [one.id for one in slices]):
        raise InputError(f'{file} has no slice "{key}".')
    with suppress(UnicodeError, KeyError):
        text = file.read().decode()
        entry = _fields(yaml.compose(text, yaml.BaseLoader))["slices"].value[ids.index(key)]
        old, new = _fields(entry)["name"], yaml.safe_dump(name, default_style='"', allow_unicode=True, width=2**30)
        content = (text[: old.start_mark.index] + new.strip() + text[old.end_mark.index :]).encode()
        renamed = [one.model_copy(update={"name": name}) if one.id == key else one for one in slices]
        if list(_parsed(content, file)) == renamed:
            return content
    raise InputError(f"The name of {key} cannot be changed in place. Change it in {file} yourself.")


def _fields(mapping: Any) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in mapping.value}


def _text(one: KeptSlice) -> str:
    fields: dict[str, Any] = one.model_dump(exclude_none=True)
    first = ("kind", "measure", "column", "encoder", "view")
    order = sorted(fields["detector"], key=lambda key: (key not in first, key == "weights"))
    fields["detector"] = {key: fields["detector"][key] for key in order}
    return yaml.safe_dump([fields], sort_keys=False, allow_unicode=True, width=2**30)


def _parsed(content: bytes, file: Location) -> tuple[KeptSlice, ...]:
    tree = parse_yaml(content, str(file))
    if not isinstance(tree, dict) or "format" not in tree:
        raise InputError(f'{file} is not a file of kept slices: it has no line "format: {FORMAT}".')
    if tree["format"] != str(FORMAT):
        raise InputError(f"{file} has another format than {FORMAT}, which this release reads. Upgrade Ladder.")
    try:
        slices = _File.model_validate(tree).slices or ()
    except ValidationError as error:
        place, why = error.errors()[0]["loc"], error.errors()[0]["msg"].removeprefix("Value error, ")
        where = f"slice {int(place[1]) + 1}, {place[-1]}" if len(place) > 1 else place[0]
        raise InputError(f"{file}, {where}: {why}.") from error
    if repeated := [name for name, count in Counter(one.id for one in slices).items() if count > 1]:
        raise InputError(f"{file} has two slices with the id {some(repeated)}. Give each its own.")
    return slices
