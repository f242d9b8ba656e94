"""Carrying a slice's rule over to the features of the repaired model."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score
from sklearn.model_selection import StratifiedKFold

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.rules import Observed, Rule

_FOLDS, _SAME_MEMBERS = 3, 0.6  # the Jaccard index at which three in four of the flags are right


def refit_rule(features: Floats, members: Bools) -> Rule:
    """Fit a linear rule that selects as many images as `members`, and nearly the same. (n, features), mixed (n,)"""
    scale = float(features.std(axis=0).mean()) or 1.0
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit((features - features.mean(axis=0)) / scale, members)
    weight = (fitted.coef_[0] / scale).astype(np.float32)
    last_in, first_out = np.sort(features @ weight)[::-1][members.sum() - 1 :][:2]
    return Rule("features", float(last_in + first_out) / 2, weight)


def can_learn(features: Floats, members: Bools) -> bool:
    """Whether such a rule picks much the same members among images that it was not fitted to."""
    if min(members.sum(), (~members).sum()) < 2 * _FOLDS:
        return False
    picked = np.zeros(len(members), bool)
    for inside, out in StratifiedKFold(_FOLDS).split(features, members):
        picked[out] = refit_rule(features[inside], members[inside]).holds(Observed(features[out]))
    return bool(jaccard_score(members, picked) >= _SAME_MEMBERS)
