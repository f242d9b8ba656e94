"""A linear probe that finds a set of images again in other vectors, such as the encoder's embeddings."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.splits import folds
from ladder_ray.core.threads import blas_threads_for
from ladder_ray.core.thresholds import THRESHOLDS

MIN_AGREEMENT = 1 / 3  # the Jaccard index of two sets of one size that share half of their images
_FOLDS, _SPREAD = 5, 6  # the vectors are scaled to this root mean square length, which sets the penalty


@dataclass(frozen=True)
class FittedProbe:
    weight: Floats
    bias: float
    agreement: float  # out of fold, the Jaccard index of the smaller side
    picked: Bools  # (n,), out of fold


def fit_linear_probe(
    x: Floats, members: Bools, labels: Ints, groups: Ints | None, weights: Floats
) -> FittedProbe | None:
    """`weights` say how many images each row stands for. None if a side is too small. (n, width), and 4 x (n,)

    Rare pairs of class and side count for more. Otherwise an attribute that goes with a class is learnt as that class.
    """
    cells = np.unique(2 * labels + members, return_inverse=True)[1]
    fold = folds(cells, groups, _FOLDS, np.random.default_rng(0))
    if min(members.sum(), (~members).sum()) < THRESHOLDS.min_members or any(
        len(np.unique(members[fold != at])) < 2 for at in range(_FOLDS)
    ):
        return None
    balance = 1 / np.maximum(np.bincount(cells), THRESHOLDS.min_members)[cells]
    balance *= len(x) / 2 / np.bincount(members, balance)[members.astype(int)]
    mean = x.mean(axis=0)
    scale = _SPREAD / max(float(np.linalg.norm(x - mean)) / np.sqrt(len(x)), 1e-12)
    scaled, scores, fits = (x - mean) * scale, np.empty(len(x)), []
    with blas_threads_for(x.size):
        for out in (fold == at for at in np.unique(fold)):
            fits.append(LogisticRegression(max_iter=300).fit(scaled[~out], members[~out], balance[~out]))
            scores[out] = fits[-1].decision_function(scaled[out])
    rare = members == (np.average(members, weights=weights) <= 1 / 2)
    cuts = np.quantile(scores, np.linspace(0, 1, 201)[1:-1])
    hits = (scores[:, None] > cuts) == members[:, None]
    jaccard = (weights * rare) @ hits / (weights @ rare + (weights * ~rare) @ ~hits)
    cut = float(cuts[np.argmax(jaccard)])
    weight = np.mean([one.coef_[0] for one in fits], axis=0) * scale
    bias = float(np.mean([one.intercept_[0] for one in fits]) - mean @ weight) - cut
    agreement = jaccard_score(rare, (scores > cut) == members[rare][0], sample_weight=weights)
    return FittedProbe(weight, bias, float(agreement), scores > cut)


def logit_scale(scores: Floats) -> float:
    """The factor that makes (n,) scores about as large as a fitted probe's logits."""
    return 2 / max(float(scores.std()), 1e-6)
