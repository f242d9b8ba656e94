"""The one kind of thing that every source of slices yields: a rule that scores an image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.heads import margins


@dataclass(frozen=True)
class Observed:
    """What a rule may look at for some images. It holds no label."""

    features: Floats  # (n, features)
    properties: Mapping[str, Floats] = field(default_factory=dict)
    columns: Mapping[str, Floats | Texts] = field(default_factory=dict)
    surrogates: tuple[Floats, ...] = ()  # each (n, its features)

    def take(self, at: Ints) -> "Observed":
        properties = {name: values[at] for name, values in self.properties.items()}
        columns = {name: values[at] for name, values in self.columns.items()}
        return Observed(self.features[at], properties, columns, tuple(block[at] for block in self.surrogates))


@dataclass(frozen=True)
class Rule:
    """An image is in the slice when its score is over the threshold. A higher score is more typical."""

    needs: Literal["features", "surrogates", "pixels", "column"]
    threshold: float = 0.0
    weight: Floats | None = None  # needs features: the score is a dot product with this
    key: str = ""  # otherwise: which property or column
    sign: int = 1  # -1 where low values are typical
    value: str | None = None  # a column of categories: the score is 1 for this one, else 0
    # A subgroup: `weight` and `bias` score all the cells of a partition, and the score is this one's lead.
    bias: Floats | None = None
    cell: int | None = None

    def score(self, observed: Observed) -> Floats:
        if self.weight is not None and self.bias is not None and self.cell is not None:
            blocks = (observed.features, *(observed.surrogates if self.needs == "surrogates" else ()))
            joined = np.hstack(blocks) if len(blocks) > 1 else observed.features
            return margins(joined @ self.weight.T + self.bias, np.full(len(joined), self.cell))
        if self.weight is not None:
            return observed.features @ self.weight
        values = (observed.properties if self.needs == "pixels" else observed.columns)[self.key]
        if self.value is not None:
            return np.asarray(values == self.value, dtype=np.float64)
        return self.sign * values.astype(np.float64)

    def holds(self, observed: Observed) -> Bools:
        """Whether each image is a member. One with a missing value is not."""
        return self.score(observed) > self.threshold
