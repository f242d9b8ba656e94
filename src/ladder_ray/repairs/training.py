"""What every repair is given, and what it gives back."""

from dataclasses import dataclass
from typing import Protocol

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Status
from ladder_ray.repairs.softmax import Fitter


@dataclass(frozen=True)
class Cue:
    """An attribute that a repair may balance over, with the slice that it marks."""

    name: str
    label: int | None
    rule: Rule
    status: Status
    witnessed: Floats | None  # (n,) the attribute as the encoder itself sees it, NaN off its sample; None if unverified


@dataclass(frozen=True)
class Training:
    examples: Examples
    folds: Ints
    original: Heads
    cues: tuple[Cue, ...]  # the most important first
    n: int | None = None  # the paper's repairs: how many of the highest and lowest scorers; None to choose


@dataclass(frozen=True)
class Repaired:
    method: str  # "none" where the original head is kept
    heads: Heads
    reason: str
    cues: tuple[str, ...] = ()


@dataclass(frozen=True)
class Attempt:
    repaired: Repaired
    held_out: Floats  # (n, classes): each example's logits from heads that were fitted without its fold


class Repair(Protocol):
    def __call__(self, training: Training, fitter: Fitter) -> Attempt: ...
