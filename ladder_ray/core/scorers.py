"""A scorer says how much an image has an attribute: over 0 if it has it, and NaN if that is unknown.

The audit, the bundle and the file of kept slices all hold these same types.
"""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from ladder_ray.core.appearance import Appearance
from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.digest import digest
from ladder_ray.core.properties import PROPERTIES
from ladder_ray.core.terms import Term
from ladder_ray.core.views import VIEWS

Input = Literal["features", "surrogates", "measures", "columns", "embeddings", "appearance"]
Layout = Literal["window", "spread"]  # which of its learnt positions an encoder gives the patches of a small image


@dataclass(frozen=True)
class Observed:
    """What scorers may read about some images. It holds no labels."""

    features: Floats  # (n, features)
    properties: Mapping[str, Floats] = field(default_factory=dict)  # the measures, by name
    columns: Mapping[str, Floats | Texts] = field(default_factory=dict)
    surrogates: tuple[Floats, ...] = ()  # each (n, its features)
    # Embeddings and appearance are too costly to keep for every image, so their scorers' scores are kept, by key.
    scored: Mapping[str, Floats] = field(default_factory=dict)

    def take(self, rows: Ints) -> "Observed":
        def taken(named: Mapping[str, Any]) -> dict[str, Any]:
            return {name: values[rows] for name, values in named.items()}

        surrogates = tuple(block[rows] for block in self.surrogates)
        return Observed(
            self.features[rows], taken(self.properties), taken(self.columns), surrogates, taken(self.scored)
        )


def _vector(value: object) -> Floats:
    try:
        vector = np.frombuffer(base64.b64decode(value), "<f4") if isinstance(value, str) else value
    except ValueError:
        vector = None
    if not isinstance(vector, np.ndarray) or not vector.size or not np.isfinite(vector).all():
        raise ValueError("its weights are damaged. Restore the line, or keep the slice again")
    return vector.astype("<f4")


_Vector = Annotated[
    np.ndarray[Any, Any], PlainValidator(_vector), PlainSerializer(lambda vector: base64.b64encode(vector).decode())
]


class _Scorer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @property
    def reads(self) -> frozenset[Input]:
        raise NotImplementedError

    def __call__(self, observed: Observed) -> Floats:
        """-> (n,)"""
        raise NotImplementedError

    def opposite(self) -> Self:
        """The scorer of the images that lack the attribute."""
        raise NotImplementedError

    def holds(self, observed: Observed) -> Bools:
        return self(observed) > 0

    @property
    def key(self) -> str:
        """A hash of all that its scores depend on."""
        return digest(*(getattr(value, "key", value) for value in vars(self).values()))

    @property
    def needs_the_classifier(self) -> bool:
        """If not, it picks the same images under any other classifier."""
        return not self.reads.isdisjoint({"features", "surrogates"})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Scorer) and self.key == other.key


class _Bounded(_Scorer):
    """Its score is how far a value lies inside the bounds."""

    over: float | None = None
    under: float | None = None

    def _inside(self, values: Floats) -> Floats:
        low = -np.inf if self.over is None else self.over
        high = np.inf if self.under is None else self.under
        return np.asarray(np.minimum(values.astype(float) - low, high - values.astype(float)))

    def opposite(self) -> Self:
        """Of one bound."""
        return self.model_copy(update={"over": self.under, "under": self.over})

    def raised(self, threshold: float) -> Self:
        """The scorer of the images that this one scores over the threshold."""
        return self if self.over is None else self.model_copy(update={"over": self.over + threshold})


class Measure(_Bounded):
    """A property of the pixels."""

    kind: Literal["measure"] = "measure"
    measure: str

    @property
    def reads(self) -> frozenset[Input]:
        return frozenset({"measures"})

    def __call__(self, observed: Observed) -> Floats:
        return self._inside(observed.properties[self.measure])

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.measure not in PROPERTIES or (self.over is None and self.under is None):
            raise ValueError(f"it needs over or under, and one of the measures {', '.join(PROPERTIES)}")
        return self


class Column(_Bounded):
    """A column of the user's table. For a category the score is 1 or -1."""

    kind: Literal["column"] = "column"
    column: str
    equals: str | None = None
    differs_from: str | None = None

    @property
    def reads(self) -> frozenset[Input]:
        return frozenset({"columns"})

    @property
    def category(self) -> str | None:
        return self.differs_from if self.equals is None else self.equals

    def __call__(self, observed: Observed) -> Floats:
        values: Any = observed.columns[self.column]
        if self.category is None:
            return self._inside(values)
        return np.where((values == self.category) == (self.equals is not None), 1.0, -1.0)

    def opposite(self) -> Self:
        return super().opposite().model_copy(update={"equals": self.differs_from, "differs_from": self.equals})

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        bounded = self.over is not None or self.under is not None
        if bounded + (self.equals is not None) + (self.differs_from is not None) != 1:
            raise ValueError("it needs equals, or differs_from, or else over or under")
        return self


class _Linear(_Scorer):
    bias: float = 0.0  # as JSON gives it back, or the key would change
    weights: _Vector

    def opposite(self) -> Self:
        return self.model_copy(update={"weights": -self.weights, "bias": -self.bias})

    def raised(self, threshold: float) -> Self:
        return self.model_copy(update={"bias": self.bias - threshold})

    def of_vectors(self, vectors: Floats) -> Floats:
        return np.asarray(vectors @ self.weights + self.bias)


class Linear(_Linear):
    """A linear function of the classifier's features, or of the first so many `core.properties.COLUMNS`."""

    kind: Literal["features", "measures"] = "features"

    @property
    def reads(self) -> frozenset[Input]:
        return frozenset({self.kind})

    def __call__(self, observed: Observed) -> Floats:
        if self.kind == "features":
            return self.of_vectors(observed.features)
        return self.of_vectors(np.column_stack([*observed.properties.values()])[:, : len(self.weights)])


class _Precomputed(_Linear):
    """Its scores are computed once for all images, and looked up after that."""

    input: ClassVar[Input]

    @property
    def reads(self) -> frozenset[Input]:
        return frozenset({self.input})

    def __call__(self, observed: Observed) -> Floats:
        if self.key in observed.scored:
            return observed.scored[self.key]
        return -observed.scored[self.opposite().key]


class EmbeddingProbe(_Precomputed):
    """A linear function of one encoder's embeddings, at one resolution."""

    input = "embeddings"
    kind: Literal["embedding"] = "embedding"
    encoder: str
    resolution: int | None = Field(None, ge=32, le=2048)
    light: bool = False
    layout: Layout = "spread"


class Mark(_Precomputed):
    """A linear function of one view of the pixels, or of a field of the header. It finds a mark or a device."""

    input = "appearance"
    kind: Literal["mark"] = "mark"
    view: Literal["places", "border", "tone", "palette", "texture", "dimensions", "header"]
    columns: str = Field(pattern=r"^[0-9]{1,6}( [0-9]{1,6})*$")  # of the view, as one line of a file
    code: float | None = None  # for a header: the one column counts as 1 where it has this value, and else as 0
    preprocessing: str = ""  # as JSON: how the classifier resized the images

    @property
    def reads_pixels(self) -> bool:
        return self.view not in ("header", "dimensions")

    def of_images(self, images: Appearance) -> Floats:
        values = images.headers == self.code if self.view == "header" else VIEWS[self.view](images)
        return self.of_vectors(values[:, np.array(self.columns.split(), int)].astype(float))


@dataclass(frozen=True)
class Partition:
    """Divides images into cells: each belongs to the cell that scores it highest."""

    key: str
    bias: Floats  # (cells,)
    weight: Floats | None  # (cells, features)
    terms: tuple[Term, ...]  # in place of `weight`, where the scores are not linear in the features
    with_surrogates: bool  # whether their features follow the classifier's

    @classmethod
    def linear(cls, weight: Floats, bias: Floats, *, with_surrogates: bool = False) -> Self:
        return cls(digest(weight, bias), bias, weight, (), with_surrogates)

    @classmethod
    def of_terms(cls, terms: Sequence[Term], bias: Floats) -> Self:
        return cls(digest([tuple(vars(term).values()) for term in terms], bias), bias, None, tuple(terms), False)

    def __call__(self, observed: Observed) -> Floats:
        """-> (n, cells)"""
        if self.weight is None:
            return np.asarray(sum((term.scores(observed.features) for term in self.terms), self.bias))
        features = np.hstack([observed.features, *observed.surrogates]) if self.with_surrogates else observed.features
        return np.asarray(features @ self.weight.T + self.bias)

    def leads(self, observed: Observed) -> Floats:
        """Each cell's score minus the highest of the others. -> (n, cells)"""
        cells = self(observed)
        second, first = np.sort(cells, axis=1)[:, -2:].T[:, :, None]
        return np.asarray(cells - np.where(cells == first, second, first))


class Cell(_Scorer):
    """A subgroup. Its score is its lead over the other cells of its partition."""

    kind: Literal["cell"] = "cell"
    partition: Partition
    index: int
    sign: int = 1
    threshold: float = 0.0

    @property
    def reads(self) -> frozenset[Input]:
        return frozenset({"features", "surrogates"} if self.partition.with_surrogates else {"features"})

    def __call__(self, observed: Observed) -> Floats:
        return self.of_leads(self.partition.leads(observed))

    def of_leads(self, leads: Floats) -> Floats:
        return self.sign * leads[:, self.index] - self.threshold

    def opposite(self) -> Self:
        return self.model_copy(update={"sign": -self.sign, "threshold": -self.threshold})


class Both(_Scorer):
    """Two attributes at once. The first one's score orders the images that have both."""

    kind: Literal["both"] = "both"
    first: "Scorer"
    second: "Scorer"

    @property
    def reads(self) -> frozenset[Input]:
        return self.first.reads | self.second.reads

    def __call__(self, observed: Observed) -> Floats:
        return np.where(self.second.holds(observed), self.first(observed), -np.inf)


Scorer = Annotated[Measure | Column | Linear | EmbeddingProbe | Mark | Cell | Both, Field(discriminator="kind")]
Both.model_rebuild()
Portable = Annotated[Measure | Column | Linear | EmbeddingProbe | Mark, Field(discriminator="kind")]


def portable(scorer: Scorer) -> Portable | None:
    """The scorer, if it can be kept: if it is one test, and picks the same images under any classifier."""
    return None if isinstance(scorer, Cell | Both) or scorer.needs_the_classifier else scorer


def score_all(scorers: Sequence[Scorer], observed: Observed) -> Iterator[Floats]:
    """Yield each scorer's (n,) scores. The cells of a partition share one product."""
    partitions: dict[str, Floats] = {}
    for scorer in scorers:
        if isinstance(scorer, Cell):
            if scorer.partition.key not in partitions:
                partitions[scorer.partition.key] = scorer.partition.leads(observed)
            yield scorer.of_leads(partitions[scorer.partition.key])
        else:
            yield scorer(observed)
