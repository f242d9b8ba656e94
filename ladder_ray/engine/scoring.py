"""Looking for an attribute in any images, with a scorer that owes nothing to a classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter, ValidationError

from ladder_ray.core.appearance import SIDE, Appearance
from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.errors import InputError
from ladder_ray.core.properties import COLUMNS, MEASURES, by_name
from ladder_ray.core.scorers import Column, EmbeddingProbe, Linear, Mark, Measure, Observed, Portable
from ladder_ray.data.cells import class_key, fold, spelling
from ladder_ray.data.table import Table
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.features import (
    appearance_shards,
    embedding_shards,
    mark_shards,
    require_readable,
    stored_appearance,
)
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.appearance import MarkModel, appearance_of
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.shards import Places, Shards

_PREPROCESSING = TypeAdapter(Preprocessing)
_ROWS_AT_ONCE, _LARGEST_SIDE = 2048, 8192
_THUMBNAIL = Preprocessing((3, 64, 64), "bilinear", (0,) * 3, (1,) * 3)  # where only the measures are wanted


@dataclass(frozen=True)
class TableScorer:
    """Reads what a scorer needs of the rows of a table, and runs a model for it where the run has not yet."""

    runtime: Runtime
    table: Table
    encoder: LazyEncoder | None
    measured: Shards | None = None  # any that the table has already, since all shards hold the measures
    check: Callable[[Ints], None] = field(default=lambda rows: None)  # is given the rows whose files will be read

    def scores(self, scorer: Portable, rows: Ints) -> Floats:
        if isinstance(scorer, Column):
            return _of_column(scorer, self.table, rows)
        if isinstance(scorer, Mark):
            return self.mark_scores([scorer], rows)[scorer.key][rows]
        if isinstance(scorer, EmbeddingProbe):
            return self._map(partial(_of_embeddings, scorer), self.embeddings(rows, scorer))[:, 0]
        return self._map(partial(_of_measures, scorer), self._measures(rows, scorer))[:, 0]

    def measured_as(self, name: str, rows: Ints) -> Floats:
        return self.scores(Measure(measure=name, over=0), rows)

    def members(self, kept: KeptSlice, classes: Sequence[str], rows: Ints) -> tuple[Bools, Floats]:
        """Which rows are in the slice, by their labels too, and how typical each is."""
        signs = class_signs(kept, classes)[self.table.labels[rows]]
        scores = np.full(len(rows), np.nan)
        if signs.any():
            scores[signs != 0] = self.scores(kept.detector, rows[signs != 0])
        return np.asarray(signs * scores > 0), signs * scores

    def mark_scores(self, marks: Sequence[Mark], rows: Ints) -> dict[str, Floats]:
        """By their keys, over all rows of the table. An image that has no thumbnail is read again, and gets none."""
        if not marks:
            return {}
        model, scores = MarkModel(_preprocessing(marks[0]), marks), np.full((len(self.table), len(marks)), np.nan)
        stored = stored_appearance(self.runtime, model.preprocessing, self.table, rows)
        scores[rows] = self._map(partial(_of_thumbnails, marks), stored, len(marks))
        if len(others := rows[stored.missing]):
            blank = appearance_of(torch.zeros(1, 3, SIDE, SIDE))  # a damaged mark is refused here, and not in a worker
            _of_appearance([mark for mark in marks if mark.reads_pixels], blank)
            with self.runtime.progress.stage("measure", "Measuring the pixels"):
                shards = mark_shards(self.runtime, model, self.table, others, self.check)
            scores[others] = self._map(partial(_of_mark_scores, marks), shards, len(marks))
        return {mark.key: column for mark, column in zip(marks, scores.T, strict=True)}

    def appearance(self, rows: Ints, preprocessing: Preprocessing) -> Appearance:
        shards = appearance_shards(self.runtime, preprocessing, self.table, rows, self.check)
        require_readable("The search for marks", self.table.paths[rows], shards, {})
        return _appearance_at(shards.places(np.arange(len(rows))))

    def embeddings(self, rows: Ints, scorer: Portable | None = None) -> Shards:
        """At the size that the scorer was fitted at, if it reads embeddings."""
        encoder = self.encoder
        assert encoder
        if isinstance(scorer, EmbeddingProbe):
            encoder = encoder.seeing_as(scorer)
        with self.runtime.progress.stage("embed", "Running the encoder"):
            return embedding_shards(self.runtime, encoder, self.table, rows, self.check)

    def _measures(self, rows: Ints, scorer: Measure | Linear) -> Shards:
        needed = [scorer.measure] if isinstance(scorer, Measure) else COLUMNS[: len(scorer.weights)]
        if self.measured and set(needed) <= by_name(self.measured.read("properties", rows[:1])).keys():
            return replace(self.measured, images=self.table.fingerprints.take(rows))
        with self.runtime.progress.stage("measure", "Measuring the pixels"):
            return appearance_shards(self.runtime, _THUMBNAIL, self.table, rows, self.check)

    def _map(self, work: Callable[[Places], Floats], shards: Shards, width: int = 1) -> Floats:
        """NaN for an image that the shards lack. -> (rows, width)"""
        readable = shards.in_stored_order(np.flatnonzero(shards.readable))
        found = np.full((len(shards.images), width), np.nan)
        batches = [shards.places(readable[at]) for at in chunks(len(readable), _ROWS_AT_ONCE)]
        found[readable] = np.vstack([found[:0], *self.runtime.executor(len(readable) * 1000)(work, batches)])
        return found


def class_signs(kept: KeptSlice, classes: Sequence[str]) -> Ints:
    """For each class, 1 if its images with the attribute are in the slice, -1 if those without are, and else 0."""
    sides = {class_key(name): 1 if side == "with" else -1 for name, side in kept.classes.items()}
    return np.array([sides.get(class_key(name), 0) if sides else 1 for name in classes])


def has_classes(kept: KeptSlice, classes: Sequence[str]) -> bool:
    return set(map(class_key, kept.classes)) <= set(map(class_key, classes))


def why_not(scorer: Portable, table: Table, encoder: LazyEncoder | None, *, has_images: bool) -> str | None:
    """Why the scorer cannot be applied to this table, as the end of a sentence."""
    if isinstance(scorer, Column):
        values = {fold(name): one for name, one in table.columns.items()}.get(fold(scorer.column))
        if values is None:
            return f'reads the column "{scorer.column}". Name that in data.attribute_columns'
        bounded = scorer.category is None
        return f'needs numbers in the column "{scorer.column}"' if bounded and values.dtype == object else None
    if not has_images:
        return "needs images, and there are only features"
    if isinstance(scorer, EmbeddingProbe) and (encoder is None or not encoder.can_be(scorer.encoder)):
        return f"was kept with the encoder {scorer.encoder}. Set encoder.model to that, or keep the slice again"
    return None


def seeing_as(mark: Mark, preprocessing: Preprocessing) -> Mark:
    return mark.model_copy(update={"preprocessing": _PREPROCESSING.dump_json(preprocessing).decode()})


def _preprocessing(mark: Mark) -> Preprocessing:
    try:
        found = _PREPROCESSING.validate_json(mark.preprocessing)
    except ValidationError as error:
        raise _damaged() from error
    if not all(0 < side <= _LARGEST_SIDE for side in (*found.input_size, *found.resize)):
        raise _damaged()
    return found


def _damaged() -> InputError:
    return InputError("The detector of a kept slice is damaged. Restore it, or keep the slice again.")


def _of_column(scorer: Column, table: Table, rows: Ints) -> Floats:
    """A kept slice may spell the column and the category in another way than this table does."""
    values = next(values for name, values in table.columns.items() if fold(name) == fold(scorer.column))[rows]
    if scorer.category is not None:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        is_meant = np.array([spelling(str(value)) == spelling(scorer.category) for value in distinct], bool)
        values = np.array([None, scorer.category], object)[is_meant[codes].astype(int)]
    return scorer(Observed(np.empty((len(rows), 0)), columns={scorer.column: values}))


def _of_measures(scorer: Measure | Linear, places: Places) -> Floats:
    (measures,) = places.read("properties")
    if isinstance(scorer, Linear) and len(scorer.weights) > MEASURES:
        raise _damaged()
    return scorer(Observed(measures[:, :0], by_name(measures)))[:, None]


def _of_embeddings(scorer: EmbeddingProbe, places: Places) -> Floats:
    (embeddings,) = places.read("vector")
    if embeddings.shape[1] != len(scorer.weights):
        raise _damaged()
    return scorer.of_vectors(embeddings)[:, None]


def _of_thumbnails(marks: Sequence[Mark], places: Places) -> Floats:
    return np.column_stack(_of_appearance(marks, _appearance_at(places)))


def _of_mark_scores(marks: Sequence[Mark], places: Places) -> Floats:
    scores, measures, headers = places.read("vector", "properties", "header")
    files = Appearance(np.empty((len(scores), 0), np.uint8), scores[:, :0], _dimensions(measures), headers)
    for column, mark in enumerate(marks):
        if not mark.reads_pixels:
            (scores[:, column],) = _of_appearance([mark], files)
    return scores


def _of_appearance(marks: Sequence[Mark], images: Appearance) -> list[Floats]:
    try:
        return [mark.of_images(images) for mark in marks]
    except (IndexError, ValueError) as error:
        raise _damaged() from error


def _appearance_at(places: Places) -> Appearance:
    vectors, measures, headers = places.read("vector", "properties", "header")
    return Appearance.of_vectors(vectors, _dimensions(measures), headers)


def _dimensions(measures: Floats) -> Floats:
    named = by_name(measures)
    return np.column_stack([named["size"], named["shape"]])
