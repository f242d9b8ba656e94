"""When to abstain: selective classification by confidence, in which a flagged image counts as less sure."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.flags import AbstentionRule
from ladder_ray.core.thresholds import THRESHOLDS

_SUREST = 1 - 1e-12  # whose logit is finite


@dataclass(frozen=True)
class Sureness:
    """The logit of an answer's confidence, less a penalty if it is flagged."""

    penalty: float = 0.0

    @classmethod
    def fit(cls, confidences: Floats, flagged: Bools, errors: Bools) -> Self:
        """By a logistic regression of the errors on both. A flag never makes an answer surer. All (n,)"""
        if min(flagged.sum(), (~flagged).sum(), errors.sum(), (~errors).sum()) < THRESHOLDS.min_members:
            return cls()
        signs = np.column_stack([-cls().of(confidences, flagged), flagged])
        of_doubt, of_a_flag = LogisticRegression().fit(signs, errors).coef_[0]
        return cls(float(of_a_flag / of_doubt) if min(of_doubt, of_a_flag) > 0 else 0.0)

    def of(self, confidences: Floats, flagged: Bools) -> Floats:
        return np.asarray(scipy.special.logit(np.minimum(confidences, _SUREST)) - self.penalty * flagged)

    def rule(self, confidences: Floats, flagged: Bools, share: float) -> AbstentionRule:
        """The rule that abstains on this share of these images."""
        bar = np.quantile(self.of(confidences, flagged), share)
        return AbstentionRule(*scipy.special.expit([bar, bar + self.penalty]).tolist())


def accuracy_of_the_surest(sureness: Floats, right: Bools, abstained: float) -> float:
    answered = np.argsort(-sureness, kind="stable")[: max(1, round(len(right) * (1 - abstained)))]
    return float(right[answered].mean())
