"""Labelled images as the methods receive them: arrays with a row for each image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.scorers import Observed

T = TypeVar("T")


@dataclass(frozen=True)
class Examples:
    labels: Ints
    margins: Floats  # the true class's logit minus the highest other logit
    errors: Bools
    groups: Ints | None
    observed: Observed
    strata: Ints  # images are compared within a stratum: one class, or several small classes pooled
    answers: Ints  # the classifier's

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, at: Ints) -> "Examples":
        groups = None if self.groups is None else self.groups[at]
        observed = self.observed.take(at)
        return Examples(
            self.labels[at], self.margins[at], self.errors[at], groups, observed, self.strata[at], self.answers[at]
        )


@dataclass(frozen=True)
class Sample:
    """The examples that the encoder has embedded, with their embeddings."""

    examples: Examples
    embeddings: Floats  # (n, embedding)
    weights: Floats  # (n,): how many images of val each stands for, since the sample favours low margins

    @classmethod
    def of_images(cls, embeddings: Floats, measures: Mapping[str, Floats], labels: Ints) -> "Sample":
        """For the encoder to read phrases in. It knows nothing of a classifier."""
        count = len(labels)
        observed = Observed(np.empty((count, 0)), measures)
        examples = Examples(labels, np.zeros(count), np.zeros(count, bool), None, observed, labels, labels)
        return cls(examples, embeddings, np.ones(count))

    def take(self, at: Ints) -> "Sample":
        return Sample(self.examples.take(at), self.embeddings[at], self.weights[at])

    def of(self, label: int | None) -> "Sample":
        """Select the images of one class, or all images for None."""
        return self if label is None else self.take(np.flatnonzero(self.examples.labels == label))


class ByClass(Protocol):
    """Val, or a half of it. It is read class by class, as it may not fit in memory."""

    @property
    def labels(self) -> list[int]:
        """The classes that occur in it."""

    def of(self, label: int | None) -> Examples:
        """Read the examples of one class or, for None, a uniform sample over all classes."""

    def each(self, jobs: Mapping[int, Callable[[Examples], T]]) -> dict[int, T]:
        """Run each class's job on that class's examples, possibly on other machines."""
