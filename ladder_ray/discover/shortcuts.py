"""Whether a class can be told without the attribute that gives it away, which is what makes that a shortcut.

Dark hair gives "not blond" away and hurts the blond, just as a forest gives a land bird away and hurts the water bird.
But only one of the two can be done without. The images that break the pattern tell which: where the attribute is the
class itself, they are borderline or mislabelled, and nothing else in them shows their class.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.examples import Examples
from ladder_ray.core.mixture import fit_two_gaussians
from ladder_ray.core.scorers import Scorer
from ladder_ray.core.splits import folds
from ladder_ray.core.statistics import auroc, error_gap
from ladder_ray.core.thresholds import THRESHOLDS

_FOLDS = 5
_WITHIN_SIDES = (
    0.8  # a higher AUROC than gives a class away, since a finer measure of the attribute tells a little there
)
_AT_LEAST = 0.6  # the AUROC that the interval must start above, so that a few lucky images are not enough


@dataclass(frozen=True)
class Pattern:
    """An attribute and the class that it gives away, on (n,) images."""

    amounts: Floats
    having: Bools
    in_class: Bools
    groups: Ints | None

    @classmethod
    def of(cls, scorer: Scorer, label: int, examples: Examples) -> Self:
        amounts = scorer(examples.observed)
        known = np.isfinite(amounts)
        filled = np.where(known, amounts, amounts[known].min(initial=0))
        return cls(filled, amounts > 0, examples.labels == label, examples.groups)

    @property
    def broken(self) -> Bools:
        return np.asarray(self.having != self.in_class)

    def misleads(self, examples: Examples) -> bool:
        return error_gap(self.broken, examples.errors, examples.strata) > 0

    def has_two_kinds(self) -> bool:
        return (
            fit_two_gaussians(self.amounts, self.in_class.astype(int), 1.0 * self.having).separation
            >= THRESHOLDS.two_kinds
        )

    def sides(self) -> list[Bools]:
        """The images with the attribute and those without, where both the class and the others are among them."""
        sides = (self.having, ~self.having)
        return [side for side in sides if np.bincount(self.in_class[side], minlength=2).min() >= THRESHOLDS.min_members]

    def may_entail_a_class(self) -> bool:
        """Whether one side has hardly any exceptions. All white fur is light, though light fur need not be white."""
        return len(self.sides()) < 2

    def beyond(self, values: Floats) -> Floats:
        """What the attribute's side and amount leave unexplained of (n,) or (n, k) values."""
        sides = np.column_stack([self.having, ~self.having])
        design = np.hstack([sides, sides * self.amounts[:, None]])
        return np.asarray(values - design @ np.linalg.lstsq(design, values)[0])

    def tells(self, scores: Floats, among: Bools, bar: float | None) -> bool:
        """Whether (n,) scores tell the class among some images: at an AUROC of `bar`, or for None beyond chance."""
        found = auroc(self.in_class[among], scores[among], None if self.groups is None else self.groups[among])
        if found is None:
            return False
        return found.interval[0] > 0.5 if bar is None else found.value >= bar and found.interval[0] > _AT_LEAST


def told_against_the_pattern(pattern: Pattern, scores: Floats) -> bool:
    """Whether a judge that never saw these labels tells the class both where the pattern holds and where it breaks.

    Among the images that break it, the class lacks the attribute and the others have it. So a judge that goes by the
    attribute, however finely, gets them the wrong way round.
    """
    return all(pattern.tells(scores, among, THRESHOLDS.tells_class) for among in (pattern.broken, ~pattern.broken))


def told_within_sides(pattern: Pattern, scores: Floats, *, barely: bool = False) -> bool:
    """Whether the scores tell the class among images that are alike in the attribute.

    This shows something only if the attribute is measured well. Otherwise a better measure of it would pass.
    """
    told = [pattern.tells(pattern.beyond(scores), side, None if barely else _WITHIN_SIDES) for side in pattern.sides()]
    return bool(told) and all(told)


def learnt_within_sides(pattern: Pattern, features: Floats, rng: np.random.Generator) -> Floats:
    """Out-of-fold scores of a ridge regression of the class on all but the attribute. (n, features) -> (n,)"""
    dealt = folds(2 * pattern.having + pattern.in_class, pattern.groups, _FOLDS, rng)
    if len(np.unique(dealt)) < 2:
        return np.zeros(len(dealt))
    x, y = pattern.beyond(features), pattern.beyond(1.0 * pattern.in_class)
    ridge = Ridge(alpha=float(np.square(x).sum(axis=0).mean()) or 1.0)
    return np.asarray(cross_val_predict(ridge, x, y, cv=PredefinedSplit(dealt)))
