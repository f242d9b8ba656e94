"""Array types that records can hold and still be written as JSON, and small array functions."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
import scipy
from numpy.typing import NDArray

_ROUNDING = {"float64": 1e-12, "float32": 1e-6}  # an eigenvalue under this share of the largest cannot be trusted


class _AsText:
    """Tells pydantic how to store an array, without importing it: the networks must run where it is absent."""

    def __get_pydantic_core_schema__(self, *_: object) -> Any:
        from pydantic_core import core_schema

        serialiser = core_schema.plain_serializer_function_ser_schema(_encode)
        return core_schema.no_info_plain_validator_function(_decode, serialization=serialiser)


def _encode(array: NDArray[Any]) -> str:
    return base64.b64encode(safetensors.numpy.save({"array": np.ascontiguousarray(array)})).decode()


def _decode(text: str) -> NDArray[Any]:
    return safetensors.numpy.load(base64.b64decode(text))["array"]


Floats = Annotated[NDArray[np.floating[Any]], _AsText()]
Ints = Annotated[NDArray[np.integer[Any]], _AsText()]
Bools = NDArray[np.bool_]
Texts = NDArray[np.object_]


def unit(vectors: Floats) -> Floats:
    """Scale each vector along the last axis to length 1; zero vectors stay zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def principal_components(x: Floats, most: int | None = None) -> Floats:
    """Return U S of the thin SVD, without axes that hold only rounding. (n, d) -> (n, rank)

    It works at the precision of x. Asking for only the `most` leading axes is quicker.
    """
    wide = len(x) < x.shape[1]
    gram = x @ x.T if wide else x.T @ x  # decomposing the smaller one is several times as fast as an SVD
    if most and 8 * most < len(gram):
        squares, vectors = scipy.linalg.eigh(gram, subset_by_index=(len(gram) - most, len(gram) - 1))
    else:
        squares, vectors = scipy.linalg.eigh(gram, driver="evd")
    kept = np.flatnonzero(squares > _ROUNDING[squares.dtype.name] * squares[-1])[::-1][:most]
    return np.asarray(vectors[:, kept] * np.sqrt(squares[kept]) if wide else x @ vectors[:, kept])


def axes_of(components: Floats, x: Floats, mixtures: Floats | None = None) -> Floats:
    """Return V', the axes of x's principal `components`, or some `mixtures` of them. (n, rank), (n, d) -> (rank, d)"""
    inverse = (components / np.square(components).sum(axis=0)).T
    return np.asarray((inverse if mixtures is None else mixtures.astype(x.dtype) @ inverse) @ x)


def principal_axes(x: Floats, most: int | None = None) -> tuple[Floats, Floats]:
    """Return the thin SVD as U S and V', without axes that hold only rounding. (n, d) -> (n, rank), (rank, d)"""
    components = principal_components(x := x.astype(np.float64, copy=False), most)
    return components, axes_of(components, x)


def centre_within(values: NDArray[Any], labels: Ints) -> Floats:
    """Subtract from each row the mean of the rows that share its label."""
    centred = values.astype(np.float64)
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
