"""Comparing heads without true groups, by their accuracy out of fold on weighted images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Floats, centre_within
from ladder_ray.repairs.training_set import TrainingSet

_MAX_WEIGHT = 50  # caps the weights, so that a few rare images cannot decide a comparison; chosen by trial


@dataclass(frozen=True)
class Judge:
    """The classes weigh as they do in val or, with `equal_priors`, alike. Margins are (n,), and out of fold."""

    training: TrainingSet
    weights: Floats  # (n,)

    @classmethod
    def plain(cls, training: TrainingSet) -> Self:
        return cls._of(training, np.ones(len(training.labels)))

    @classmethod
    def balanced(cls, training: TrainingSet) -> Self:
        """Weigh each image by p(class) / p(class | s) for each attribute s, as if none said anything of the class."""
        return cls._of(training, np.exp(np.minimum(training.surprise.sum(axis=0), np.log(_MAX_WEIGHT))))

    @classmethod
    def one_at_a_time(cls, training: TrainingSet) -> Self:
        """The mean of each attribute's own weights, so that the handful of images that break them all do not decide."""
        return cls._of(training, np.exp(np.minimum(training.surprise, np.log(_MAX_WEIGHT))).mean(axis=0))

    @classmethod
    def _of(cls, training: TrainingSet, weights: Floats) -> Self:
        labels = training.class_indices
        shares = np.ones(labels.max() + 1) if training.equal_priors else np.bincount(labels)
        return cls(training, weights * (shares / shares.sum() / np.bincount(labels, weights))[labels])

    def where_the_pattern_breaks(self) -> Self:
        """Count only the images that have an attribute which speaks against their class."""
        return replace(self, weights=self.weights * (self.training.surprise > 0).any(axis=0))

    def accuracy(self, margins: Floats) -> float:
        return float(np.average(margins > 0, weights=self.weights))

    def lead(self, first: Floats, second: Floats) -> float:
        """Return by how many paired standard errors the first margins are more accurate than the second."""
        gained, groups = (first > 0).astype(float) - (second > 0), self.training.groups
        noise = self.weights * centre_within(gained, self.training.labels)
        error = np.linalg.norm(noise if groups is None else np.bincount(groups, noise))
        return float(self.weights @ gained / max(error, 1e-12))

    def moved_to(self, margins: Floats, other: Floats) -> Floats:
        """With two classes, move a head's threshold until it answers each class as often as another head does."""
        if self.training.original.bias.shape[1] != 2:
            return margins
        signs = 2 * self.training.labels - 1
        first = np.average(signs * other <= 0, weights=self.weights)
        cutoff = np.quantile(signs * margins, first, weights=self.weights, method="inverted_cdf")
        return np.asarray(margins - signs * np.nextafter(cutoff, np.inf))
