"""An attribute from a few example images: a linear discriminant between them and all images (Hariharan et al., 2012).

The examples' mean, whitened by the covariance of all images, needs no negative examples and no labels.
"""

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import margins
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.linear_probe import logit_scale

_SHRINKAGES = (4, 32, 4096)  # times the mean variance is added along every axis. The last hardly whitens
_MOST_ALIKE = 1 / 4  # the largest share of the images that counts as like the examples


def likeness(examples: Floats, embeddings: Floats) -> tuple[Floats, float]:
    """Return weights and a bias that score an image over 0 if it is like the examples. (k, width), (n, width)

    Whitening brings out a faint likeness, and hides one in which images vary much anyway. So it goes as far as
    lets the other examples rank each one highest. The cut lies halfway to the score that they then get.
    """
    mean = embeddings.mean(axis=0)
    shown, images = examples - mean, embeddings - mean

    def from_the_others(whitened: Floats) -> Floats:
        return np.asarray((whitened.sum(axis=0) - whitened) / max(len(whitened) - 1, 1))

    def mean_rank(whitened: Floats) -> float:
        others = from_the_others(whitened)
        return float(np.mean(images @ others.T < (shown * others).sum(axis=1)))

    best = max((_whitened(shown, embeddings, shrinkage) for shrinkage in _SHRINKAGES), key=mean_rank)
    weights, own = best.mean(axis=0), (shown * from_the_others(best)).sum(axis=1)
    scores = images @ weights
    bounds = np.quantile(scores, [1 - _MOST_ALIKE, max(1 - 2 * THRESHOLDS.min_members / len(scores), 1 - _MOST_ALIKE)])
    cut, scale = np.clip(np.median(own) / 2 if len(examples) > 1 else np.inf, *bounds), logit_scale(scores)
    return weights * scale, -float(cut + mean @ weights) * scale


def typicality(embeddings: Floats, labels: Ints) -> Floats:
    """How much nearer each image is to its own class's mean than to another's, as it is and whitened. -> (n, 2)

    Errors tend to look like another class, so any errors would otherwise make a hunch that holds.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    if not classes.any():
        return np.empty((len(labels), 0))
    centred = embeddings - embeddings.mean(axis=0)
    means = np.stack([centred[rows].mean(axis=0) for rows in rows_by(classes)])
    ways = (means, _whitened(means, embeddings))
    return np.column_stack([margins(centred @ axes.T - (means * axes).sum(axis=1) / 2, classes) for axes in ways])


def _whitened(vectors: Floats, embeddings: Floats, shrinkage: float = _SHRINKAGES[0]) -> Floats:
    covariance = np.cov(embeddings.T)
    ridge = shrinkage * np.trace(covariance) / len(covariance) + 1e-12
    return np.asarray(np.linalg.solve(covariance / ridge + np.eye(len(covariance)), vectors.T).T)
