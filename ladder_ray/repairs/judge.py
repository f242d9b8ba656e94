"""The one judge of repairs. It compares their answers on held-out images, with no true groups, and chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.statistics import clustered_error
from ladder_ray.core.thresholds import THRESHOLDS

# What a candidate has to show. One that the user insists on shows nothing. One that the user names must not be
# clearly worse than the best so far. One that removes a proven shortcut must be ahead or surer. One that adds experts
# to a head that was taken must be ahead, and any other clearly better.
Burden = Literal["nothing", "not worse", "ahead or surer", "ahead", "better"]


@dataclass(frozen=True)
class Candidate:
    method: str
    margins: Floats  # (n,), on images that it did not learn from
    burden: Burden


class Gain(NamedTuple):
    """A paired difference, in accuracy unless it is said to be in the Brier score."""

    value: float
    error: float  # standard, with a group counting as one

    @property
    def standard_errors(self) -> float:
        return self.value / max(self.error, 1e-12)


@dataclass(frozen=True)
class Guard:
    """Some images on which a candidate that must be better has to gain more than `least` over the original."""

    images: Bools
    least: float
    reason: str  # if it does not


@dataclass(frozen=True)
class Judge:
    labels: Ints
    groups: Ints | None
    weights: Floats  # (n,): they turn these images into the population that the repair is for
    guards: tuple[Guard, ...] = ()
    may_move_threshold: bool = False  # with two classes, whether moving it is a rival to any new model

    def take(self, rows: Ints) -> "Judge":
        """Without the guards."""
        return Judge(self.labels[rows], None if self.groups is None else self.groups[rows], self.weights[rows])

    def accuracy(self, margins: Floats) -> float:
        return float(np.average(margins > 0, weights=self.weights))

    def gain(self, new: Floats, old: Floats, images: Bools | bool = True) -> Gain:
        return self._mean((new > 0).astype(float) - (old > 0), images)

    def brier_gain(self, new: Floats, old: Floats) -> Gain:
        """The fall in the Brier score. Each model gets its best temperature, so that mere caution gains nothing."""

        def scores(margins: Floats) -> Floats:
            best = minimize_scalar(lambda at: self.weights @ np.logaddexp(0, -np.exp(at) * margins), bounds=(-5, 3))
            return np.asarray(expit(-np.exp(best.x) * margins) ** 2)

        return self._mean(scores(old) - scores(new))

    def _mean(self, gained: Floats, images: Bools | bool = True) -> Gain:
        weights = self.weights * images
        weights /= max(weights.sum(), 1e-12)
        return Gain(float(weights @ gained), clustered_error(weights * centre_within(gained, self.labels), self.groups))

    def is_ahead(self, new: Floats, old: Floats, *, or_surer: bool = False) -> bool:
        """Whether it gains when the classes weigh alike, and does not clearly lose when they weigh as they do.

        A shortcut mostly hurts a rare class, whose gain would be lost among the others. Few images break its
        pattern, and their margins say more than their answers do, so it may be enough to be surer.
        """
        balanced = replace(self, weights=self.weights / np.bincount(self.labels, self.weights)[self.labels])
        measures = (balanced.gain, balanced.brier_gain) if or_surer else (balanced.gain,)
        gains = any(measure(new, old).standard_errors > THRESHOLDS.slight_gain for measure in measures)
        return gains and self.gain(new, old).standard_errors >= -THRESHOLDS.clear_loss

    def objection(self, candidate: Candidate, best: Floats, original: Floats) -> str | None:
        """Why the candidate may not take the place of the `best` model so far, if there is a reason."""
        if candidate.burden == "nothing":
            return None
        lead = self.gain(candidate.margins, best).standard_errors
        if candidate.burden == "not worse":
            # The weights rest on few images. A loss that they leave in doubt may be plain to see without them.
            plain = replace(self, weights=np.ones(len(best))).gain(candidate.margins, best).standard_errors
            is_worse = min(lead, plain) < -THRESHOLDS.clear_loss and not self.is_ahead(candidate.margins, best)
            return "did clearly worse on held-out images" if is_worse else None
        if candidate.burden in ("ahead", "ahead or surer"):
            is_ahead = self.is_ahead(candidate.margins, best, or_surer=candidate.burden == "ahead or surer")
            return None if is_ahead else "did hardly better on held-out images"
        if lead <= THRESHOLDS.clear_gain:
            return "did not do clearly better on held-out images"
        if self.may_move_threshold:
            moved = self._moved(best, candidate.margins)
            if self.gain(moved, candidate.margins).standard_errors >= -THRESHOLDS.clear_loss:
                return "did not do clearly better than a move of the threshold"
        failed = (
            guard for guard in self.guards if self.gain(candidate.margins, original, guard.images).value <= guard.least
        )
        return next((guard.reason for guard in failed), None)

    def _moved(self, margins: Floats, other: Floats) -> Floats:
        """Move a model's threshold until it answers each of the two classes as often as another model does."""
        signs = 2 * self.labels - 1
        first = np.average(signs * other <= 0, weights=self.weights)
        cutoff = np.quantile(signs * margins, first, weights=self.weights, method="inverted_cdf")
        return np.asarray(margins - signs * np.nextafter(cutoff, np.inf))


@dataclass(frozen=True)
class Choice:
    method: str  # "none" for the original
    accuracies: Mapping[str, float]  # of the original and of each candidate
    objections: Mapping[str, str]  # to each candidate that was turned down

    @property
    def refusal(self) -> str:
        """For the user, if the one method that they named was turned down."""
        if self.method != "none" or not self.objections:
            return ""
        method = next(iter(self.objections))
        return (
            f"The repair {method} was not used: on val images that it did not learn from, its weighted accuracy is "
            f"{self.accuracies[method]:.1%}, against the classifier's {self.accuracies['none']:.1%}. "
            "To have it all the same, set repair.allow_worse=true."
        )


def choose(original: Floats, candidates: Sequence[Candidate], judge: Judge) -> Choice:
    """Each candidate in turn takes the place of the best so far, unless the judge objects."""
    best, objections = Candidate("none", original, "nothing"), {}
    for candidate in candidates:
        if objection := judge.objection(candidate, best.margins, original):
            objections[candidate.method] = objection
        else:
            best = candidate
    accuracies = {candidate.method: judge.accuracy(candidate.margins) for candidate in candidates}
    return Choice(best.method, {"none": judge.accuracy(original), **accuracies}, objections)
