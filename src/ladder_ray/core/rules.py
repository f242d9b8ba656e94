"""The one kind of thing that every source of slices yields: a rule that scores an image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.heads import margins
from ladder_ray.core.terms import Term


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

    needs: Literal["features", "surrogates", "terms", "pixels", "column"]
    threshold: float = 0.0
    weight: Floats | None = None  # needs features: the score is a dot product with this
    key: str = ""  # otherwise: which property or column
    sign: int = 1  # -1 where low values are typical
    value: str | None = None  # a column of categories: the score is 1 for this one, else 0
    # A subgroup: `weight` and `bias` score all the cells of a partition, and the score is this one's lead.
    bias: Floats | None = None
    cell: int | None = None
    terms: tuple[Term, ...] = ()  # in place of `weight`, where the cells' scores are not linear in the features

    def score(self, observed: Observed) -> Floats:
        if self.cell is not None:
            return self.sign * margins(self.cells(observed), np.full(len(observed.features), self.cell))
        if self.weight is not None:
            return observed.features @ self.weight
        values = (observed.properties if self.needs == "pixels" else observed.columns)[self.key]
        if self.value is not None:
            return np.asarray(values == self.value, dtype=np.float64)
        return self.sign * values.astype(np.float64)

    def holds(self, observed: Observed) -> Bools:
        """Whether each image is a member. One with a missing value is not."""
        return self.score(observed) > self.threshold

    def cells(self, observed: Observed) -> Floats:
        """Of a subgroup: the scores of its whole partition. -> (n, cells)"""
        assert self.bias is not None
        if self.weight is None:
            return np.asarray(sum((term.scores(observed.features) for term in self.terms), self.bias))
        blocks = (observed.features, *(observed.surrogates if self.needs == "surrogates" else ()))
        return np.asarray((np.hstack(blocks) if len(blocks) > 1 else blocks[0]) @ self.weight.T + self.bias)


def memberships(rules: Sequence[Rule], observed: Observed) -> tuple[Ints, Ints, Floats]:
    """For each image that a rule holds: the rule's place, the image's, and the score."""
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0)), *_memberships(rules, observed)]
    places, rows, scores = map(np.concatenate, zip(*found, strict=True))
    return places, rows, scores


def _memberships(rules: Sequence[Rule], observed: Observed) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Subgroups that share their weight are scored at one go, since an image leads in one cell at most."""
    partitions: dict[int, list[int]] = {}
    for place, rule in enumerate(rules):
        if rule.cell is not None and rule.weight is not None and (rule.threshold, rule.sign) == (0, 1):
            partitions.setdefault(id(rule.weight), []).append(place)
        else:
            rows = np.flatnonzero((scores := rule.score(observed)) > rule.threshold)
            yield np.full(len(rows), place), rows, scores[rows]
    for places in partitions.values():
        cells = rules[places[0]].cells(observed)
        owners, best = np.full(cells.shape[1], -1), cells.argmax(axis=1)
        owners[[rules[place].cell for place in places]] = places  # type: ignore[index]
        rows = np.flatnonzero((owners[best] >= 0) & ((leads := margins(cells, best)) > 0))
        yield owners[best[rows]], rows, leads[rows]
