"""Reading a JSON file that carries a format number."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from ladder_ray.core.decoding import Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location

RUN_FORMAT, BUNDLE_FORMAT = 2, 4  # the newest that can be read
M = TypeVar("M")


class _Numbered(BaseModel):
    format: int


def read_record(file: Location, model: type[M], newest: int, migrated: Callable[[Any], Any] | None = None) -> M:
    content = file.read()
    try:
        _check_number(file, content, newest)
        if migrated:
            with suppress(LookupError, TypeError, AttributeError):  # what is damaged is named below
                content = json.dumps(migrated(json.loads(content))).encode()
        return TypeAdapter(model).validate_json(content, extra="ignore")  # a later release may add fields
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file} is damaged: {'.'.join(map(str, problem['loc']))} {problem['msg']}.") from error


def read_decoding(manifest: Location) -> Decoding:
    """How a bundle turns files into pixels."""
    return read_record(manifest, Decoding, BUNDLE_FORMAT)


def refuse_newer(file: Location, newest: int) -> None:
    """Before the file is replaced. One that is absent or damaged passes."""
    if file.is_file():
        with suppress(ValidationError):
            _check_number(file, file.read(), newest)


def _check_number(file: Location, content: bytes, newest: int) -> None:
    if (number := _Numbered.model_validate_json(content).format) > newest:
        raise InputError(f"{file} has format {number}, and this release reads up to {newest}. Upgrade Ladder.")
