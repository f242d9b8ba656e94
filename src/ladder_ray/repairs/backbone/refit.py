"""A slice's rule, carried over to the features of a changed backbone."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.rules import Rule


def refit_rule(features: Floats, members: Bools) -> Rule:
    """A linear rule that picks the same members as nearly as it can, and as many. Both kinds must occur."""
    scale = float(features.std(axis=0).mean()) or 1.0
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit((features - features.mean(axis=0)) / scale, members)
    weight = (fitted.coef_[0] / scale).astype(np.float32)
    last_in, first_out = np.sort(features @ weight)[::-1][members.sum() - 1 :][:2]
    return Rule("features", float(last_in + first_out) / 2, weight)
