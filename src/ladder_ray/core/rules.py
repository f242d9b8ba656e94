"""The one kind of thing that every source of slices yields: a rule that scores an image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts


@dataclass(frozen=True)
class Observed:
    """What a rule may look at for some images. It holds no label."""

    features: Floats  # (n, features)
    properties: Mapping[str, Floats] = field(default_factory=dict)
    columns: Mapping[str, Floats | Texts] = field(default_factory=dict)

    def take(self, at: Ints) -> "Observed":
        properties = {name: values[at] for name, values in self.properties.items()}
        return Observed(self.features[at], properties, {name: values[at] for name, values in self.columns.items()})


@dataclass(frozen=True)
class Rule:
    """An image is in the slice when its score is over the threshold. A higher score is more typical."""

    needs: Literal["features", "pixels", "column"]
    threshold: float = 0.0
    weight: Floats | None = None  # needs features: the score is a dot product with this
    key: str = ""  # otherwise: which property or column
    sign: int = 1  # -1 where low values are typical
    value: str | None = None  # a column of categories: the score is 1 for this one, else 0

    def score(self, observed: Observed) -> Floats:
        if self.weight is not None:
            return observed.features @ self.weight
        values = (observed.properties if self.needs == "pixels" else observed.columns)[self.key]
        if self.value is not None:
            return np.asarray(values == self.value, dtype=np.float64)
        return self.sign * values.astype(np.float64)

    def holds(self, observed: Observed) -> Bools:
        """Whether each image is a member. One with a missing value is not."""
        return self.score(observed) > self.threshold
