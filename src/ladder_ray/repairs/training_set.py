"""What every repair is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads, losses
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import Held
from ladder_ray.core.statistics import correlation_within
from ladder_ray.repairs.heads.attribute_mixture import sharpened
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset, Regression

_MOST_ATTRIBUTES = 16


@dataclass(frozen=True)
class Attribute:
    """The attribute behind a slice that was not rejected, or behind the user's phrase."""

    name: str
    label: int | None  # the slice's class; None for any
    confirmed: bool
    shortcut: bool
    scores: Floats  # (n,)
    weight: Floats | None  # (features,): of a hypothesis, whose scores are a dot product with this
    encoder_scores: (
        Floats | None
    )  # (n,) the attribute as the encoder or the pixels show it, high inside the slice and NaN
    # where it was not looked for. None if the name did not hold up.
    exact: bool = False  # the user's own column, which is no guess at the attribute


@dataclass(frozen=True)
class TrainingSet:
    features: Floats  # (n, features)
    labels: Ints
    groups: Ints | None
    folds: Ints
    original: Heads
    cues: tuple[Attribute, ...]  # the most important first
    n: int | None = None  # the paper's repairs: how many of the highest and lowest scorers; None to choose
    hold: Held = "specificity"  # what a new threshold keeps

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.labels))

    @property
    def attributes(self) -> list[Attribute]:
        """The cues whose names held up. An unnamed one may be the very thing that tells the classes apart."""
        return [cue for cue in self.cues if cue.encoder_scores is not None][:_MOST_ATTRIBUTES]

    @cached_property
    def places(self) -> Ints:
        """Each example's class, among those that occur."""
        return np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def log_prior(self) -> Floats:
        """log p(class), over the classes that occur. -> (classes,)"""
        return np.log(np.bincount(self.places) / len(self.labels))

    @cached_property
    def measures(self) -> dict[str, Floats]:
        """s: how far each image has each distinct attribute, by the name of a slice that stands for it."""
        guessed = [cue for cue in self.attributes if not cue.exact]
        any_confirmed = any(cue.confirmed for cue in self.attributes)
        trusted = [cue.confirmed or not any_confirmed for cue in guessed]
        chances = sharpened([cue.scores for cue in guessed], trusted, self.features, self.places) if guessed else {}
        exact = {cue.name: cue.scores for cue in self.attributes if cue.exact}
        return exact | {guessed[place].name: values for place, values in chances.items()}

    @cached_property
    def _posterior(self) -> Offset:
        """log p(class | s), up to a constant, by softmax regression."""
        count, classes = len(self.labels), len(self.log_prior)
        if not self.measures or classes < 2:
            return Offset.constant(self.log_prior, count)
        scores = np.column_stack(list(self.measures.values())).astype(np.float64)
        scores = np.nan_to_num((scores - np.nanmean(scores, axis=0)) / np.maximum(np.nanstd(scores, axis=0), 1e-12))
        signals = np.column_stack([scores, np.ones(count)]).astype(np.float32)
        penalty = 2 if classes == 2 else 1  # two rows share the one logit that logistic regression would penalise
        anchor = np.column_stack([np.zeros((classes, scores.shape[1])), self.log_prior])
        return Offset(
            signals, Regression.of(signals, self.places, penalty, SingleProcess()).fit(self.rows, None, anchor)
        )

    def offset(self, strength: float) -> Offset:
        """From log p(class), at a strength of 0, to log p(class | s) at 1."""
        weight = strength * self._posterior.weight
        weight[:, -1] += (1 - strength) * self.log_prior
        return Offset(self._posterior.signals, weight)

    def lean(self, margins: Floats) -> float:
        """How far margins rise, within classes, with what the attributes say for the class: a correlation."""
        return correlation_within(margins, -self.surprise, self.labels)

    @cached_property
    def surprise(self) -> Floats:
        """log p(class) - log p(class | s), for each example's own class. -> (n,)"""
        found = self.log_prior[self.places]
        for at in self.original.batches(len(found)):
            found[at] += losses(self._posterior.of(self.rows[at]), self.places[at])
        return found

    def held_out(self, fit: Callable[[Ints], Heads]) -> Floats:
        """Each example's margin under heads that were fitted without its fold. -> (n,)"""
        found = np.empty(len(self.labels))
        for fold in np.unique(self.folds):
            out = self.folds == fold
            found[out] = fit(np.flatnonzero(~out)).margins_and_errors(self.features[out], self.labels[out])[0]
        return found


@dataclass(frozen=True)
class FittedHead:
    method: str  # "none" where the original head is kept
    heads: Heads
    held_out: Floats  # (n,) margins
    account: str  # what was done, for the report
    cues: tuple[str, ...] = ()


class Repair(Protocol):
    def __call__(self, training: TrainingSet, fitter: Fitter) -> FittedHead: ...


def keep_original(training: TrainingSet, why: str) -> FittedHead:
    held_out = training.original.margins_and_errors(training.features, training.labels)[0]
    return FittedHead("none", training.original, held_out, f"The original head was kept: {why}.")
