"""What an ONNX file says of itself, as `ladder export` and ultralytics write it."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError

from ladder_ray.core.decoding import Decoding
from ladder_ray.models.checkpoint_metadata import Metadata
from ladder_ray.models.preprocessing import Preprocessing

_Thresholds = tuple[Annotated[float, Field(gt=0, lt=1)], ...]
_NAMES = ("classes", "class_names", "id2label", "labels")


@dataclass(frozen=True)
class FileMetadata:
    recorded: Metadata  # its classes, and its threshold if it has one
    thresholds: tuple[float, ...]  # for several outputs
    preprocessing: Preprocessing | None
    bgr: bool
    decoding: Decoding | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, texts: Mapping[str, str], channels: int) -> Self:
        """An entry that another program wrote in a form of its own is passed over."""
        values = {key: _parsed(text) for key, text in texts.items()}
        preprocessing, notes = _valid(Preprocessing, values.get("preprocessing")), []
        if "names" in values and (sides := _valid(tuple[int, int], values.get("imgsz"))):
            if (task := texts.get("task", "classify")) != "classify":
                raise ValueError(f'ultralytics exported it for the task "{task}", and Ladder audits classifiers')
            if not preprocessing:
                preprocessing = _of_ultralytics(sides, channels)
                notes.append(f"The file has ultralytics' metadata, so its own preprocessing is: {preprocessing}.")
        names = {key: values[key] for key in _NAMES if key in values} or {"classes": values.get("names")}
        recorded = Metadata(names | {"threshold": values.get("threshold")})
        stated = {field.name: values[field.name] for field in fields(Decoding) if field.name in values}
        decoding = _valid(Decoding, stated) if stated else None
        thresholds = _valid(_Thresholds, values.get("threshold")) or ()
        return cls(recorded, thresholds, preprocessing, values.get("bgr") is True, decoding, tuple(notes))


def image_metadata(preprocessing: Preprocessing, decoding: Decoding) -> dict[str, str]:
    """The entries that say how a file becomes the graph's input, under the names that they have in a bundle."""
    entries = {"preprocessing": asdict(preprocessing), **asdict(decoding)}
    return {key: json.dumps(value) for key, value in entries.items()}


def _of_ultralytics(sides: tuple[int, int], channels: int) -> Preprocessing:
    """As its `classify_transforms`: the short side is resized, the centre is cropped, and pixels run from 0 to 1."""
    resize = sides[:1] if sides[0] == sides[1] else sides
    return Preprocessing((channels, *sides), "bilinear", (0.0,) * channels, (1.0,) * channels, resize=resize)


def _parsed(text: str) -> object:
    """ultralytics writes Python's literals, and others JSON."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _valid(kind: Any, value: object) -> Any:
    with suppress(ValidationError):
        return TypeAdapter(kind).validate_python(value)
    return None
