"""Which images the encoder sees. It costs several times what the classifier does, so it sees few."""

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by


def proposing_sample(labels: Ints, margins: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Half of each class's places go to its lowest margins, where the errors are, and the rest by lot."""
    chosen = []
    for rows, quota in _quotas(labels, size):
        ordered = rows[np.argsort(margins[rows], kind="stable")]
        chosen += [ordered[: quota // 2], rng.permutation(ordered[quota // 2 :])[: quota - quota // 2]]
    return np.sort(np.concatenate([np.empty(0, int), *chosen]))


def uniform_sample(labels: Ints, size: int, rng: np.random.Generator) -> Ints:
    """By lot within each class, so that a test on it is a test on the class."""
    chosen = [rng.permutation(rows)[:quota] for rows, quota in _quotas(labels, size)]
    return np.sort(np.concatenate([np.empty(0, int), *chosen]))


def _quotas(labels: Ints, size: int) -> list[tuple[Ints, int]]:
    """Equal shares of `size` for the classes; what a small class cannot use goes to the larger ones."""
    classes = sorted(rows_by(labels), key=len)
    quotas = []
    for done, rows in enumerate(classes):
        quota = min(len(rows), size // (len(classes) - done))
        quotas.append((rows, quota))
        size -= quota
    return quotas
