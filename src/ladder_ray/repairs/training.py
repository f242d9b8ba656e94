"""What every repair is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.heads import Heads, margins
from ladder_ray.repairs.softmax import Fitter


@dataclass(frozen=True)
class Cue:
    """The attribute behind a slice that was not rejected, or behind the user's phrase."""

    name: str
    label: int | None  # the slice's class; None for any
    confirmed: bool
    members: Bools  # (n,)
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

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.labels))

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
