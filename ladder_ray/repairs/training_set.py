"""The training set that every head repair receives, and the fitted head that it returns."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

import numpy as np
import scipy
from sklearn.model_selection import PredefinedSplit

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.heads import Heads, losses
from ladder_ray.core.mixture import fit_two_gaussians, refine
from ladder_ray.core.ridge import ChunkedRidge
from ladder_ray.core.settings import Held
from ladder_ray.core.share import WHOLE, Share
from ladder_ray.core.statistics import correlation_within
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset, Regression
from ladder_ray.repairs.judge import Guard, Judge

_MAX_WEIGHT = 50  # caps an image's weight, so that a few rare images cannot decide a comparison; chosen by trial


@dataclass(frozen=True)
class AttributeScores:
    """The attribute of a cause, or of the user's phrase."""

    name: str
    scores: Floats  # (n,)
    weight: Floats | None  # (features,): for a hypothesis, whose scores are a dot product with this
    adjusted: bool = False  # whether the adjusted head is to gain nothing from it
    exact: bool = False  # a column or a confounder, which needs no estimating
    forbidden: bool = False
    witness: Floats | None = None  # (n,): a second, noisy score of it, which owes nothing to the classifier
    known: Floats | None = None  # (n,): the probability of it where the encoder has seen that clearly, and else NaN


@dataclass(frozen=True)
class Speciality:
    """The images that an expert of the routed ensemble is for."""

    cause: str  # its id. Its name may hold words that the shareable report must not show
    members: Bools  # (n,): those with a cause's attribute, whatever their class
    gives_class_away: bool = False


@dataclass(frozen=True)
class TrainingSet:
    features: Floats  # (n, features), or only the rows of a worker's `share`
    labels: Ints
    groups: Ints | None
    folds: Ints
    original: Heads
    attributes: tuple[AttributeScores, ...]  # the most important first
    n: int | None = None  # LADDER's N: how many highest and lowest scorers a balanced set takes; None to choose it
    hold: Held = "specificity"  # the rate that a new threshold preserves
    equal_priors: bool = False  # whether the user wants the classes treated as equally common
    exceptions: tuple[Bools, ...] = ()  # for each confounder, used or not, the images that break its pattern
    specialities: tuple[Speciality, ...] = ()
    share: Share = WHOLE

    def holding(self, share: Share, features: Floats) -> "TrainingSet":
        """The same set with only some rows' features. It keeps what has been worked out from them all."""
        _ = self.judge, self.offset(1), self.original_margins
        part = copy(self)
        vars(part).update(share=share, features=features)
        return part

    def fitter(self) -> Fitter:
        return Fitter(self.features, self.labels, self.original, self.share)

    def apply(self, work: Callable[[Floats, Ints], Floats], rows: Ints) -> Floats:
        """Call `work` with batches of features and their rows, on whichever worker holds them. (m,) -> (m, ...)"""
        return self.share.gather(lambda own: work(self.features[self.share.places(own)], own), rows)

    def margins(self, heads: Heads, rows: Ints) -> Floats:
        return self.apply(lambda features, own: heads.predict(features, self.labels[own]).margins, rows)

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.labels))

    @property
    def adjusted_for(self) -> list[AttributeScores]:
        return [one for one in self.attributes if one.adjusted]

    @property
    def forbids(self) -> bool:
        return any(one.forbidden for one in self.attributes)

    @cached_property
    def class_indices(self) -> Ints:
        """Each example's class, renumbered over the classes that occur. -> (n,)"""
        return np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def original_margins(self) -> Floats:
        return self.margins(self.original, self.rows)

    @cached_property
    def log_prior(self) -> Floats:
        """log p(class), over the classes that occur. -> (classes,)"""
        return np.log(np.bincount(self.class_indices) / len(self.labels))

    @cached_property
    def attribute_values(self) -> list[Floats]:
        """s: the (n,) values of each attribute that is adjusted for."""
        labels, ridge = self.class_indices, cache(lambda: ChunkedRidge(self.features, self.class_indices))

        def inferred(attribute: AttributeScores) -> Floats:
            first = fit_two_gaussians(attribute.scores, labels)
            chances = (refine(first, ridge(), labels) or (first,))[0].given_score
            if attribute.known is not None:
                return np.where(np.isnan(attribute.known), chances, attribute.known)
            if attribute.witness is None:
                return chances
            # The features of a tuned network follow the class, and so miss many of the images that break the pattern.
            both = np.stack([chances, fit_two_gaussians(attribute.witness, labels).given_score])
            return np.asarray(scipy.special.expit(scipy.special.logit(both.clip(1e-6, 1 - 1e-6)).sum(axis=0)))

        return [attribute.scores if attribute.exact else inferred(attribute) for attribute in self.adjusted_for]

    @cached_property
    def _posterior(self) -> Offset:
        return self._posterior_given(self.attribute_values)

    def _posterior_given(self, values: Sequence[Floats]) -> Offset:
        """log p(class | s), up to a constant, by softmax regression."""
        count, classes = len(self.labels), len(self.log_prior)
        if not values or classes < 2:
            return Offset.constant(self.log_prior, count)
        scores = np.column_stack(values).astype(np.float64)
        scores = np.nan_to_num((scores - np.nanmean(scores, axis=0)) / np.maximum(np.nanstd(scores, axis=0), 1e-12))
        signals = np.column_stack([scores, np.ones(count)]).astype(np.float32)
        penalty = 2 if classes == 2 else 1  # two rows share the one logit that logistic regression would penalise
        anchor = np.column_stack([np.zeros((classes, scores.shape[1])), self.log_prior])
        regression = Regression(signals, self.class_indices)
        return Offset(signals, regression.fit(self.rows, None, penalty, anchor, None))

    def offset(self, strength: float) -> Offset:
        """Return the logit offset, interpolated from log p(class) at a strength of 0 to log p(class | s) at 1."""
        weight = strength * self._posterior.weight
        weight[:, -1] += (1 - strength) * self.log_prior
        return Offset(self._posterior.signals, weight)

    @cached_property
    def favour(self) -> float:
        """With two classes and no threshold: what the attributes add to the rarer one's log-odds on its usual side.

        An adjusted head gives every image as much, up to even odds. So that class is levelled up where a shortcut hurt
        it, and not down elsewhere. It is positive for the first class.
        """
        if len(self.log_prior) != 2 or self.original.threshold is not None or not self.adjusted_for:
            return 0.0
        odds = float(np.diff(self.log_prior)[0])
        rarer = np.flatnonzero(self.class_indices == np.argmin(self.log_prior))
        return float(np.clip(odds - np.median(np.diff(self._posterior.of(rarer))), min(odds, 0), max(odds, 0)))

    def attribute_reliance(self, margins: Floats) -> float:
        """Return the correlation, within classes, of (n,) margins with the attributes' support for the true class."""
        return correlation_within(margins, -self.surprise.sum(axis=0), self.labels)

    @cached_property
    def surprise(self) -> Floats:
        """log p(class) - log p(class | s) of each example's own class, one attribute at a time. -> (attributes, n)

        Taken together, two shortcuts would leave only the handful of images that break both looking surprising.
        """
        found = np.tile(self.log_prior[self.class_indices], (len(self.attribute_values), 1))
        for row, values in zip(found, self.attribute_values, strict=True):
            posterior = self._posterior_given([values])
            for at in self.original.batches(len(row)):
                row[at] += losses(posterior.of(self.rows[at]), self.class_indices[at])
        return found

    def weights(self, *, one_at_a_time: bool = False) -> Floats:
        """Weigh each image by p(class) / p(class | s), as if no attribute s said anything of the class. -> (n,)

        The classes weigh as they do in val, with any `favour`, or alike with `equal_priors`. Taken `one_at_a_time`,
        the attributes' own weights are averaged, so that the few images that break them all do not decide.
        """
        surprise = self.surprise if one_at_a_time else self.surprise.sum(axis=0, keepdims=True)
        weights, labels = np.exp(np.minimum(surprise, np.log(_MAX_WEIGHT))).mean(axis=0), self.class_indices
        shares = np.ones(labels.max() + 1) if self.equal_priors else np.exp(self.log_prior)
        if not self.equal_priors:
            shares[0] *= np.exp(self.favour)
        return np.asarray(weights * (shares / shares.sum() / np.bincount(labels, weights))[labels])

    @cached_property
    def judge(self) -> Judge:
        """A head that learns a confounder of val gains on val for that very reason. Only its exceptions show that."""
        guards = (Guard(images, 0, "gained nothing where a confounder misleads") for images in self.exceptions)
        may_move = self.original.bias.shape[1] == 2 and not self.equal_priors  # or else the user has asked it to move
        return Judge(self.labels, self.groups, self.weights(), tuple(guards), may_move)

    def held_out(self, fit: Callable[[Ints], Heads]) -> Floats:
        """Return each example's out-of-fold margin. `fit` trains heads on the rows that it is given. -> (n,)"""
        found = np.empty(len(self.labels))
        for inside, out in PredefinedSplit(self.folds).split():
            found[out] = self.margins(fit(inside), out)
        return found


@dataclass(frozen=True)
class FittedHead:
    method: str  # "none" where the original head is kept
    heads: Heads
    held_out: Floats  # (n,) margins
    account: str  # what was done, for the report
    attributes: tuple[str, ...] = ()
    strength: float = 0  # of the offset that it was fitted with
    l2_scale: float = 1


class Repair(Protocol):
    def __call__(self, training: TrainingSet, fitter: Fitter) -> FittedHead: ...


def keep_original(training: TrainingSet, why: str) -> FittedHead:
    return FittedHead("none", training.original, training.original_margins, f"The original head was kept: {why}.")
