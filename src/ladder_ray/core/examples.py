"""Labelled images as a method sees them: arrays, a class or a sample at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.rules import Observed

T = TypeVar("T")


@dataclass(frozen=True)
class Examples:
    labels: Ints
    margins: Floats  # the true class's logit less its best rival's
    errors: Bools
    groups: Ints | None
    observed: Observed
    strata: Ints  # what an image is compared within: its class, or several that are too small to stand alone

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, at: Ints) -> "Examples":
        groups = None if self.groups is None else self.groups[at]
        observed = self.observed.take(at)
        return Examples(self.labels[at], self.margins[at], self.errors[at], groups, observed, self.strata[at])

    def without_vectors(self) -> "Examples":
        """A few numbers for each image, which is little enough to hold for all of them."""
        return replace(self, observed=replace(self.observed, features=np.empty((len(self), 0)), surrogates=()))


@dataclass(frozen=True)
class Sample:
    """The examples that the encoder has seen too."""

    examples: Examples
    embeddings: Floats  # (n, embedding)

    def take(self, at: Ints) -> "Sample":
        return Sample(self.examples.take(at), self.embeddings[at])

    def of(self, label: int | None) -> "Sample":
        """One class; all of them, for None."""
        return self if label is None else self.take(np.flatnonzero(self.examples.labels == label))


class Half(Protocol):
    """The proposing or the testing half of val, too large to hold at once."""

    @property
    def labels(self) -> list[int]:
        """The classes that occur in it."""

    def of(self, label: int | None) -> Examples:
        """All of one class; for None, a uniform draw over the classes."""

    def each(self, jobs: Mapping[int, Callable[[Examples], T]]) -> dict[int, T]:
        """Each class's job, done on its examples. They may run on other machines."""
