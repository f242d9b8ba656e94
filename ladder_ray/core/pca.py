"""Principal components by the Gram matrix."""

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats

_ROUNDING = {"float64": 1e-12, "float32": 1e-6}  # an eigenvalue under this share of the largest cannot be trusted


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
