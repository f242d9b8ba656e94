"""All of a run's features in little memory, for an image's neighbours and for ordering the images by a phrase."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from ladder_ray.core.arrays import Floats, Ints, chunks, unit
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.ridge import ridge_by_gcv
from ladder_ray.run.shards import Shards

_MOST_VALUES, _MOST_AXES = 80_000_000, 512  # of 2 bytes each, which leaves ImageNet 62 axes
_MOST_TO_FIT, _ROWS_AT_ONCE, _MOST_THREADS = 2000, 2048, 8


class FeatureIndex:
    """Each image's direction along the features' first principal axes."""

    def __init__(self, features: Shards) -> None:
        rows = features.in_stored_order(np.arange(len(features.images)))
        sample = unit(features.read("vector", rows[:: -(-len(rows) // _MOST_TO_FIT)]))
        centre, count = sample.mean(axis=0), min(_MOST_AXES, _MOST_VALUES // len(rows))
        axes = principal_axes(sample - centre, count)[1].astype(np.float32)
        self._points, offset = np.empty((len(rows), len(axes)), np.float16), axes @ centre

        def project(at: slice) -> None:
            """Scaling and centring come after the product, where there are fewer numbers."""
            vectors = features.read("vector", rows[at])
            lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors)).clip(1e-12)
            self._points[rows[at]] = unit(vectors @ axes.T / lengths[:, None] - offset)

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(joblib.cpu_count(), _MOST_THREADS)) as threads:
            list(threads.map(project, chunks(len(rows), _ROWS_AT_ONCE)))

    def neighbours(self, row: int, count: int) -> Ints:
        """By cosine, the nearest first."""
        cosines = self._along(self._points[row])
        cosines[row] = -np.inf
        return np.argsort(-cosines, kind="stable")[: min(count, len(cosines) - 1)]

    def extended(self, rows: Ints, scores: Floats) -> Floats:
        """Keep the `scores` of these rows, and estimate those of the others by ridge regression. -> (all rows,)"""
        weight = ridge_by_gcv(self._points[rows], scores[:, None], np.zeros(len(rows), int))[0]
        found = self._along(weight[:, 0])
        found += scores.mean() - found[rows].mean()
        found[rows] = scores
        return found

    def _along(self, direction: Floats) -> Floats:
        parts = (self._points[at].astype(np.float32) for at in chunks(len(self._points), _ROWS_AT_ONCE))
        return np.concatenate([part @ direction.astype(np.float32) for part in parts])
