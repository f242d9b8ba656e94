"""Array types that records can hold and still be written as JSON, and small array functions."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray


class _Stored:
    """Tells pydantic how to store an array, without importing it: the networks must run where it is absent.

    An array becomes base64 text. Given `Tensors` as the context, it goes into those and leaves its name, so an array
    that many records share is stored once.
    """

    def __get_pydantic_core_schema__(self, *_: object) -> Any:
        from pydantic_core import core_schema

        serialiser = core_schema.plain_serializer_function_ser_schema(_encode, info_arg=True)
        return core_schema.with_info_plain_validator_function(_decode, serialization=serialiser)


class Tensors:
    """The arrays of one record, by their names."""

    def __init__(self, arrays: dict[str, NDArray[Any]] | None = None) -> None:
        self.arrays, self._names = arrays or {}, dict[int, str]()

    def add(self, array: NDArray[Any]) -> str:
        name = self._names.setdefault(id(array), str(len(self._names)))
        self.arrays[name] = array
        return name

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in self.arrays.items()})


def _encode(array: NDArray[Any], info: Any) -> str:
    if info.context:
        return str(info.context.add(array))
    return base64.b64encode(safetensors.numpy.save({"array": np.ascontiguousarray(array)})).decode()


def _decode(text: str | NDArray[Any], info: Any) -> NDArray[Any]:
    if not isinstance(text, str):
        return text
    if info.context:
        return np.asarray(info.context.arrays[text])
    return safetensors.numpy.load(base64.b64decode(text))["array"]


Floats = Annotated[NDArray[np.floating[Any]], _Stored()]
Ints = Annotated[NDArray[np.integer[Any]], _Stored()]
Bools = Annotated[NDArray[np.bool_], _Stored()]
Texts = NDArray[np.object_]


def unit(vectors: Floats) -> Floats:
    """Scale each vector along the last axis to length 1; zero vectors stay zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def centre_within(values: NDArray[Any], labels: Ints) -> Floats:
    """Subtract from each row the mean of the rows that share its label."""
    centred = values.astype(np.float64)
    if centred.ndim == 1:  # tests ask for this thousands of times, and a loop over many labels is slow
        places = np.unique(labels, return_inverse=True)[1]
        centred -= (np.bincount(places, centred) / np.bincount(places))[places]
        return centred
    for rows in rows_by(labels):
        centred[rows] -= centred[rows].mean(axis=0)
    return centred


def rows_by(labels: Ints) -> list[Ints]:
    """Return the row indices of each label that occurs, in ascending order of label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def chunks(count: int, size: int) -> Iterator[slice]:
    """Cover `range(count)` with consecutive slices of at most `size`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
