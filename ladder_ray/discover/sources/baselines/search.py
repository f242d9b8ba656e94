"""What a finder is given, and how it orders the cells of a partition."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import softmax

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.scorers import Cell, Observed, Partition

_MIN_MEMBERS = 3  # the accuracy of a smaller cell says too little to rank it
_MAX_CLASSES = 20  # each partition stores the head's rows for this many classes, which bounds its size


@dataclass(frozen=True)
class Search:
    head: Heads
    classes: int  # how many are searched
    output_weight: float | None  # of a mixture's view of the outputs, if not the finder's own default
    seed: int

    def confused_classes(self, examples: Examples) -> tuple[Floats, Floats]:
        """Return the head's rows for this class, then for those it is most taken for. -> (k, features), (k,)"""
        label, bias = examples.labels[0], self.head.logits(np.zeros((1, self.head.weight.shape[2])))[0]
        order = np.argsort(-softmax(self.head.logits(examples.observed.features), axis=1).mean(axis=0), kind="stable")
        kept = np.append(label, order[order != label])[:_MAX_CLASSES]
        return self.head.weight[0, kept], bias[kept].astype(np.float32)


class Finder(Protocol):
    def __call__(self, examples: Examples, search: Search) -> list[Cell]:
        """Slices of one class, the most suspect first."""


def worst_cells(partition: Partition, examples: Examples, quality: Floats | None = None) -> list[Cell]:
    """Return a scorer for each large cell, worst first by mean (n,) `quality`: by default accuracy, then margin."""
    cells = partition(Observed(examples.observed.features)).argmax(axis=1)
    sizes = np.bincount(cells)
    kept = np.flatnonzero((sizes >= _MIN_MEMBERS) & (sizes < len(cells)))
    keys = (examples.margins, ~examples.errors if quality is None else quality)
    order = np.lexsort([np.bincount(cells, key)[kept] / sizes[kept] for key in keys])
    return [Cell(partition=partition, index=int(cell)) for cell in kept[order]]
