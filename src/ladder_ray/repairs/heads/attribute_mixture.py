"""From a hypothesis's noisy score to the chance that an image has the attribute.

A score is a weak measure of its attribute, and keeps rising past the point where the attribute is certain. An offset
built on it leaves some of the shortcut in place, and takes real signal out. So the attribute is taken to be something
that an image has or lacks, and the score only as a first guess at it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ladder_ray.core.arrays import Floats, Ints, centre_within, chunks, rows_by
from ladder_ray.core.statistics import correlation_within

_ROUNDS = 3
_EM_STEPS = 100
_LEAST_LIKENESS = 0.3  # a correlation with the score that it started from
_SAME = 0.7  # a correlation with a cleaner attribute
_PLAIN = 6.0  # a separation. The rounds pull even a single Gaussian apart, to about 4.5
_ROWS_AT_ONCE = 4096


class TwoKinds(NamedTuple):
    """Scores as two Gaussians of one variance. Classes differ only in their share of the upper kind."""

    scores: Floats
    knowing: Floats  # p(upper | score, class)
    blind: Floats  # p(upper | score), which may stand in an offset since it holds no label
    separation: float  # in standard deviations


def two_kinds(scores: Floats, labels: Ints, start: Floats | None = None) -> TwoKinds:
    """By EM, from the chances `start`. All (n,)"""
    scores, counts = _standardised(scores), np.bincount(labels)
    chances = expit(3 * scores) if start is None else start
    for _ in range(_EM_STEPS):
        chances = np.clip(chances, 1e-9, 1 - 1e-9)
        low, high = np.average(scores, weights=1 - chances), np.average(scores, weights=chances)
        variance = np.mean(chances * (scores - high) ** 2 + (1 - chances) * (scores - low) ** 2) + 1e-6
        evidence = (high - low) * (scores - (high + low) / 2) / variance
        chances = expit(evidence + logit((np.bincount(labels, chances) + 1) / (counts + 2))[labels])
    return TwoKinds(scores, chances, expit(evidence + logit(chances.mean())), float((high - low) / np.sqrt(variance)))


class WithinClasses:
    """Ridge regression on features that are centred within classes, so that it cannot learn the class itself."""

    def __init__(self, features: Floats, labels: Ints) -> None:
        self._features, self._labels = features, labels
        self._means = np.stack([features[rows].mean(axis=0) for rows in rows_by(labels)])
        gram = np.zeros((features.shape[1],) * 2)
        for x in self._centred():
            gram += x.T @ x
        penalty = max(np.trace(gram) / len(gram), 1e-12)  # the mean eigenvalue
        self._inverse = np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(features.dtype)
        self._leverage = np.concatenate([(x @ self._inverse * x).sum(axis=1) for x in self._centred()])

    def left_out(self, targets: Floats) -> Floats:
        """Each image's score by a fit that has not seen it. (n,) -> (n,)"""
        labels = self._labels
        targets = centre_within(targets, labels).astype(self._inverse.dtype)
        weight = self._inverse @ (targets @ self._features)
        scores = self._features @ weight
        missed = targets - scores + (self._means @ weight)[labels]
        return np.asarray(scores - missed * self._leverage / (1 - self._leverage), np.float64)

    def _centred(self) -> Iterator[Floats]:
        return (self._features[at] - self._means[self._labels[at]] for at in chunks(len(self._labels), _ROWS_AT_ONCE))


def sharpened(guesses: Sequence[Floats], trusted: Sequence[bool], features: Floats, labels: Ints) -> dict[int, Floats]:
    """The chance of each distinct attribute, by the place of the first guess that led to it. `labels` count from 0.

    The mixture says which images break their class's pattern, and the features learn from those, in turns. Where they
    cannot, the guess stands. Several guesses often end at one attribute, and the cleanest is kept. Every attribute
    costs some real signal, so a guess that is not trusted counts only if it is plainly of two kinds.
    """
    ridge, found = WithinClasses(features, labels), {}
    for place, guess in enumerate(guesses):
        kinds = first = two_kinds(guess, labels)
        for _ in range(_ROUNDS):
            kinds = two_kinds(ridge.left_out(kinds.knowing), labels, kinds.knowing)
        wandered = correlation_within(kinds.scores, first.scores, labels) < _LEAST_LIKENESS
        kinds = first if wandered or kinds.separation < first.separation else kinds
        if trusted[place] or kinds.separation >= _PLAIN:
            found[place] = kinds
    cleanest, firsts = list[TwoKinds](), list[int]()
    for place, kinds in sorted(found.items(), key=lambda pair: -pair[1].separation):
        same = [abs(correlation_within(kinds.scores, other.scores, labels)) >= _SAME for other in cleanest]
        if any(same):
            firsts[same.index(True)] = min(firsts[same.index(True)], place)
        else:
            cleanest, firsts = [*cleanest, kinds], [*firsts, place]
    return dict(sorted(zip(firsts, (kinds.blind for kinds in cleanest), strict=True), key=lambda pair: pair[0]))


def _standardised(scores: Floats) -> Floats:
    return np.asarray((scores - scores.mean(dtype=np.float64)) / max(scores.std(dtype=np.float64), 1e-12))
