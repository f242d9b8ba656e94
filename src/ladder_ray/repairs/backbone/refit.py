"""Carrying a slice's rule over to the features of a retrained backbone."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.rules import Rule


def refit_rule(features: Floats, members: Bools) -> Rule:
    """Fit a linear rule that selects as many images as `members`, and nearly the same. (n, features), mixed (n,)"""
    scale = float(features.std(axis=0).mean()) or 1.0
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit((features - features.mean(axis=0)) / scale, members)
    weight = (fitted.coef_[0] / scale).astype(np.float32)
    last_in, first_out = np.sort(features @ weight)[::-1][members.sum() - 1 :][:2]
    return Rule("features", float(last_in + first_out) / 2, weight)
