"""A bundle's prediction for one new image, or its reason to refuse the image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    label: str
    confidence: float
    head: int
    slices: tuple[str, ...]  # the names of the weak slices that it falls in, for that label


@dataclass(frozen=True)
class Refusal:
    reason: str
    too_large: bool = False
