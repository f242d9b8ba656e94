"""What every repair is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads, margins
from ladder_ray.core.settings import Held
from ladder_ray.repairs.softmax import Fitter

_MOST_ATTRIBUTES = 16


@dataclass(frozen=True)
class Cue:
    """The attribute behind a slice that was not rejected, or behind the user's phrase."""

    name: str
    label: int | None  # the slice's class; None for any
    confirmed: bool
    shortcut: bool
    scores: Floats  # (n,)
    weight: Floats | None  # (features,): of a hypothesis, whose scores are a dot product with this
    witnessed: Floats | None  # (n,) the attribute as the encoder or the pixels show it, high inside the slice and NaN
    # where it was not looked for. None if the name did not hold up.


@dataclass(frozen=True)
class Training:
    features: Floats  # (n, features)
    labels: Ints
    groups: Ints | None
    folds: Ints
    original: Heads
    cues: tuple[Cue, ...]  # the most important first
    n: int | None = None  # the paper's repairs: how many of the highest and lowest scorers; None to choose
    hold: Held = "specificity"  # what a new threshold keeps

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.labels))

    @property
    def attributes(self) -> list[Cue]:
        """The cues whose names held up. An unnamed one may be the very thing that tells the classes apart."""
        return [cue for cue in self.cues if cue.witnessed is not None][:_MOST_ATTRIBUTES]

    @cached_property
    def log_prior(self) -> Floats:
        """log p(class), over the classes that occur. -> (n, classes)"""
        logs = np.log(np.unique(self.labels, return_counts=True)[1] / len(self.labels))
        return np.broadcast_to(logs, (len(self.labels), len(logs)))

    @cached_property
    def log_posterior(self) -> Floats:
        """log p(class | s), by softmax regression on the attributes' standardised scores s. -> (n, classes)"""
        if not self.attributes or self.log_prior.shape[1] < 2:
            return self.log_prior
        scores = np.column_stack([cue.scores for cue in self.attributes]).astype(np.float64)
        scores = np.nan_to_num((scores - np.nanmean(scores, axis=0)) / np.maximum(np.nanstd(scores, axis=0), 1e-12))
        logits = LogisticRegression(max_iter=1000).fit(scores, self.labels).decision_function(scores)
        return np.asarray(log_softmax(np.column_stack([0 * logits, logits]) if logits.ndim == 1 else logits, axis=1))

    def held_out(self, fit: Callable[[Ints], Heads]) -> Floats:
        """Each example's margin under heads that were fitted without its fold. -> (n,)"""
        found = np.empty(len(self.labels))
        for fold in np.unique(self.folds):
            out = self.folds == fold
            found[out] = margins(fit(np.flatnonzero(~out)).logits(self.features[out]), self.labels[out])
        return found


@dataclass(frozen=True)
class Attempt:
    method: str  # "none" where the original head is kept
    heads: Heads
    held_out: Floats  # (n,) margins
    account: str  # what was done, for the report
    cues: tuple[str, ...] = ()


class Repair(Protocol):
    def __call__(self, training: Training, fitter: Fitter) -> Attempt: ...


def keep_original(training: Training, why: str) -> Attempt:
    held_out = training.held_out(lambda _: training.original)
    return Attempt("none", training.original, held_out, f"The original head was kept: {why}.")
