"""What a finder is given, and how it orders the cells of a partition."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import softmax

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Observed, Rule

_FEWEST_MEMBERS = 3
_MOST_CLASSES = 20


@dataclass(frozen=True)
class Search:
    head: Heads
    classes: int  # that are searched
    output_weight: float | None  # of a mixture's view of the outputs, if not the finder's own default
    seed: int

    def contenders(self, examples: Examples) -> tuple[Floats, Floats]:
        """The head's weight and bias for the examples' class, and then for those that it is most taken for."""
        label, bias = examples.labels[0], self.head.logits(np.zeros((1, self.head.weight.shape[2])))[0]
        order = np.argsort(-softmax(self.head.logits(examples.observed.features), axis=1).mean(axis=0), kind="stable")
        kept = np.append(label, order[order != label])[:_MOST_CLASSES]
        return self.head.weight[0, kept], bias[kept].astype(np.float32)


class Finder(Protocol):
    def __call__(self, examples: Examples, search: Search) -> list[Rule]:
        """Slices of one class, the most suspect first."""


def worst_cells(partition: Rule, examples: Examples, merit: Floats | None = None) -> list[Rule]:
    """A rule for each cell with enough members, from the lowest mean `merit`: by default accuracy, then margin."""
    cells = partition.cells(Observed(examples.observed.features)).argmax(axis=1)
    sizes = np.bincount(cells)
    kept = np.flatnonzero((sizes >= _FEWEST_MEMBERS) & (sizes < len(cells)))
    keys = (examples.margins, ~examples.errors if merit is None else merit)
    order = np.lexsort([np.bincount(cells, key)[kept] / sizes[kept] for key in keys])
    return [replace(partition, cell=int(cell)) for cell in kept[order]]
