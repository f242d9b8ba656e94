"""Some of the extracted rows, in a form that a worker can read by itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from ladder_ray.core.arrays import Floats, Ints, Texts
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.properties import by_name
from ladder_ray.core.rules import Observed
from ladder_ray.store.shards import Places


@dataclass(frozen=True)
class Portion:
    own: Places
    surrogates: tuple[Places, ...]
    columns: Mapping[str, Floats | Texts]
    labels: Ints
    groups: Ints | None
    strata: Ints
    has_test: bool

    def observed(self) -> Observed:
        features, properties = self.own.read("vector", "properties")
        others = tuple(places.read("vector")[0] for places in self.surrogates)
        return Observed(features, by_name(properties), self.columns, others)

    def examples(self, head: Heads) -> Examples:
        """The one way by which labels reach a method."""
        if self.has_test:
            raise AssertionError("test labels are only for the report")
        observed = self.observed()
        margins, errors = head.judged(observed.features, self.labels)
        return Examples(self.labels, margins, errors, self.groups, observed, self.strata)
