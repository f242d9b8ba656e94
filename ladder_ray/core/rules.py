"""Slice rules. Every source of slices yields a rule, which scores an image and compares the score with a threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.heads import margins
from ladder_ray.core.terms import Term


@dataclass(frozen=True)
class Observed:
    """Everything that a rule may read about some images. It holds no labels."""

    features: Floats  # (n, features)
    properties: Mapping[str, Floats] = field(default_factory=dict)
    columns: Mapping[str, Floats | Texts] = field(default_factory=dict)
    surrogates: tuple[Floats, ...] = ()  # each (n, its features)
    confounders: Mapping[str, Floats] = field(default_factory=dict)  # each one's detector's scores
    concepts: Mapping[str, Floats] = field(default_factory=dict)  # the encoder's similarity to each

    def take(self, at: Ints) -> "Observed":
        def taken(named: Mapping[str, Any]) -> dict[str, Any]:
            return {name: values[at] for name, values in named.items()}

        surrogates = tuple(block[at] for block in self.surrogates)
        detected = taken(self.confounders), taken(self.concepts)
        return Observed(self.features[at], taken(self.properties), taken(self.columns), surrogates, *detected)


@dataclass(frozen=True)
class Rule:
    """An image is in the slice when its score is over the threshold. A higher score is more typical."""

    needs: Literal["features", "surrogates", "terms", "pixels", "column", "confounder", "concept", "pair"]
    threshold: float = 0.0
    weight: Floats | None = None  # (features,): a linear rule's score is its dot product with the features
    key: str = ""  # the property, column, confounder or concept to read
    sign: int = 1  # -1 where low values are typical
    value: str | None = None  # a column of categories: the score is 1 for this one, else 0
    # For a subgroup, `weight` and `bias` score all cells of a partition. The score is `cell`'s margin over the others.
    bias: Floats | None = None
    cell: int | None = None
    terms: tuple[Term, ...] = ()  # in place of `weight`, where the cells' scores are not linear in the features
    pair: tuple["Rule", ...] = ()  # two rules that must both hold. The first one's score orders the members

    def score(self, observed: Observed) -> Floats:
        if self.pair:
            return np.where(self.pair[1].holds(observed), self.pair[0].score(observed), -np.inf)
        if self.cell is not None:
            return self.sign * margins(self.cells(observed), np.full(len(observed.features), self.cell))
        if self.weight is not None:
            return observed.features @ self.weight
        named = {"pixels": observed.properties, "column": observed.columns, "confounder": observed.confounders}
        values = (observed.concepts if self.needs == "concept" else named[self.needs])[self.key]
        if self.value is not None:
            return self.sign * np.asarray(values == self.value, dtype=np.float64)
        return self.sign * values.astype(np.float64)

    def holds(self, observed: Observed) -> Bools:
        """Return whether each image is in the slice. An image with a missing value is not. -> (n,)"""
        return self.score(observed) > self.threshold

    def opposite(self) -> "Rule":
        """For an attribute's rule, return the rule of the images that lack the attribute."""
        if self.weight is None:
            return replace(self, sign=-self.sign, threshold=-self.threshold)
        return replace(self, weight=-self.weight, threshold=-self.threshold)

    def cells(self, observed: Observed) -> Floats:
        """For a subgroup, score every cell of the partition that it belongs to. -> (n, cells)"""
        assert self.bias is not None
        if self.weight is None:
            return np.asarray(sum((term.scores(observed.features) for term in self.terms), self.bias))
        blocks = (observed.features, *(observed.surrogates if self.needs == "surrogates" else ()))
        return np.asarray((np.hstack(blocks) if len(blocks) > 1 else blocks[0]) @ self.weight.T + self.bias)


def members_of(rules: Sequence[Rule], observed: Observed) -> Bools:
    """Return what each rule's `holds` would, but score a partition only once. -> (rules, n)"""
    inside = np.zeros((len(rules), len(observed.features)), bool)
    inside[memberships(rules, observed)[:2]] = True
    return inside


def memberships(rules: Sequence[Rule], observed: Observed) -> tuple[Ints, Ints, Floats]:
    """List every pair of a rule and a member, as the rule's index, the image's row and the score. -> 3 x (pairs,)"""
    found: list[tuple[Ints, Ints, Floats]] = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    partitions: dict[int, list[int]] = {}  # subgroups that share a weight matrix are scored together
    for place, rule in enumerate(rules):
        if rule.cell is not None and rule.weight is not None and (rule.threshold, rule.sign) == (0, 1):
            partitions.setdefault(id(rule.weight), []).append(place)
        else:
            rows = np.flatnonzero((scores := rule.score(observed)) > rule.threshold)
            found.append((np.full(len(rows), place), rows, scores[rows]))
    for indices in partitions.values():
        cells = rules[indices[0]].cells(observed)
        owners, best = np.full(cells.shape[1], -1), cells.argmax(axis=1)
        owners[[rules[place].cell for place in indices]] = indices  # type: ignore[index]
        rows = np.flatnonzero((owners[best] >= 0) & ((leads := margins(cells, best)) > 0))
        found.append((owners[best[rows]], rows, leads[rows]))
    places, rows, scores = map(np.concatenate, zip(*found, strict=True))
    return places, rows, scores
