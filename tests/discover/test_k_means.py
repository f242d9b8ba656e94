"""The spherical k-means that divides a class."""

import subprocess
import sys

import numpy as np
import pytest

from ladder_ray.core.arrays import unit
from ladder_ray.discover.sources.subgroups.decomposition import spherical_k_means


def test_each_centroid_is_the_mean_direction_of_all_of_its_images():
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 20_000, p=[0.33, 0.33, 0.33, 0.01])
    x = 8 * np.eye(12)[truth] + rng.normal(size=(20_000, 12))
    centroids = spherical_k_means(x, 4, 0)
    cells = (x @ centroids.T).argmax(axis=1)
    means = [unit(unit(x)[cells == cell].mean(axis=0)) for cell in range(4)]
    assert centroids == pytest.approx(np.array(means), abs=1e-3)
    assert np.mean(cells[truth == 3] == cells[truth == 3][0]) > 0.99 > 0.02 > np.mean(cells == cells[truth == 3][0])


def test_more_centroids_than_distinct_images_still_have_length_one():
    centroids = spherical_k_means(np.repeat(np.eye(2), 20, axis=0), 3, 0)
    assert {*map(tuple, centroids.tolist())} == {(1, 0), (0, 1)}


def test_discovery_loads_no_second_openmp():
    modules = "ladder_ray.discover.sources.subgroups.decomposition, ladder_ray.discover.sources.language_model"
    assert (
        subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('faiss' in sys.modules)"]).returncode
        == 0
    )
