"""Looking for an attribute in any images, with a detector that owes nothing to a classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.errors import InputError
from ladder_ray.core.properties import by_name
from ladder_ray.core.rules import Rule
from ladder_ray.data.cells import class_key, fold, spelling
from ladder_ray.data.table import Table
from ladder_ray.discover.confounders import groups
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import appearance_at
from ladder_ray.engine.features import appearance_shards, embedding_shards
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.kept import Column, Detector, KeptSlice, LinearProbe, Mark, Measure, packed
from ladder_ray.run.shards import Places, Shards

_PREPROCESSING = TypeAdapter(Preprocessing)
_ROWS_AT_ONCE, _LARGEST_SIDE = 2048, 8192
_THUMBNAIL = Preprocessing((3, 64, 64), "bilinear", (0,) * 3, (1,) * 3)  # where only the measures are wanted


@dataclass(frozen=True)
class Scorer:
    """Scores the rows of a table. A score is over 0 where the image has the attribute, and NaN where it is unknown."""

    runtime: Runtime
    table: Table
    encoder: LazyEncoder | None
    measured: Shards | None = None  # any that the table has already, since all shards hold the measures
    check: Callable[[Ints], None] = field(default=lambda rows: None)  # is given the rows whose files will be read

    def scores(self, detector: Detector, rows: Ints) -> Floats:
        if isinstance(detector, Column):
            return _of_column(detector, self.table, rows)
        work: Callable[[Places], Floats]
        if isinstance(detector, LinearProbe):
            shards, work = self.embeddings(rows, detector), partial(_of_embeddings, detector)
        elif isinstance(detector, Mark):
            shards, work = self._appearance(rows, _preprocessing(detector)), partial(_of_appearance, detector)
        else:
            shards, work = self._measures(rows), partial(_of_measures, detector)
        readable, found = shards.in_stored_order(np.flatnonzero(shards.readable)), np.full(len(rows), np.nan)
        batches = [shards.places(readable[at]) for at in chunks(len(readable), _ROWS_AT_ONCE)]
        found[readable] = np.concatenate([found[:0], *self.runtime.executor(len(rows) * 1000)(work, batches)])
        return found

    def members(self, kept: KeptSlice, classes: Sequence[str], rows: Ints) -> tuple[Bools, Floats]:
        """Which rows are in the slice, by their labels too, and how typical each is."""
        signs = class_signs(kept, classes)[self.table.labels[rows]]
        scores = np.full(len(rows), np.nan)
        if signs.any():
            scores[signs != 0] = self.scores(kept.detector, rows[signs != 0])
        return np.asarray(signs * scores > 0), signs * scores

    def embeddings(self, rows: Ints, detector: Detector | None = None) -> Shards:
        """At the size that the detector was fitted at, if it reads embeddings."""
        encoder = self.encoder
        assert encoder
        if isinstance(detector, LinearProbe):
            encoder = encoder.at(detector.resolution, light=detector.light, identity=detector.encoder)
        with self.runtime.progress.stage("embed", "Running the encoder"):
            return embedding_shards(self.runtime, encoder, self.table, rows, self.check)

    def _measures(self, rows: Ints) -> Shards:
        if self.measured:
            return Shards(self.measured.folder, self.table.fingerprints[rows], self.measured.shards)
        return self._appearance(rows, _THUMBNAIL)

    def _appearance(self, rows: Ints, preprocessing: Preprocessing) -> Shards:
        with self.runtime.progress.stage("measure", "Measuring the pixels"):
            return appearance_shards(self.runtime, preprocessing, self.table, rows, self.check)


def class_signs(kept: KeptSlice, classes: Sequence[str]) -> Ints:
    """For each class, 1 if its images with the attribute are in the slice, -1 if those without are, and else 0."""
    sides = {class_key(name): 1 if side == "with" else -1 for name, side in kept.classes.items()}
    return np.array([sides.get(class_key(name), 0) if sides else 1 for name in classes])


def has_classes(kept: KeptSlice, classes: Sequence[str]) -> bool:
    return set(map(class_key, kept.classes)) <= set(map(class_key, classes))


def why_not(detector: Detector, table: Table, encoder: LazyEncoder | None, *, has_images: bool) -> str | None:
    """Why the detector cannot be applied to this table, as the end of a sentence."""
    if isinstance(detector, Column):
        values = {fold(name): one for name, one in table.columns.items()}.get(fold(detector.column))
        if values is None:
            return f'reads the column "{detector.column}". Name that in data.attribute_columns'
        bounded = detector.equals is None and detector.differs_from is None
        return f'needs numbers in the column "{detector.column}"' if bounded and values.dtype == object else None
    if not has_images:
        return "needs images, and there are only features"
    if isinstance(detector, LinearProbe) and (encoder is None or not encoder.can_be(detector.encoder)):
        return f"was kept with the encoder {detector.encoder}. Set encoder.model to that, or keep the slice again"
    return None


def exact_detector(
    rule: Rule, confounders: Sequence[groups.Detector], preprocessing: Preprocessing | None
) -> Detector | None:
    """The same rule as a detector, if it reads a measure, a column or a confounder."""
    bound = {"over" if rule.sign > 0 else "under": rule.sign * rule.threshold}
    if rule.needs == "pixels":
        return Measure.model_validate({"measure": rule.key, **bound})
    if rule.needs == "column":
        test = bound if rule.value is None else {"equals" if rule.sign > 0 else "differs_from": rule.value}
        return Column.model_validate({"column": rule.key, **test})
    if rule.needs != "confounder" or preprocessing is None:
        return None
    own = confounders[int(rule.key)]
    return Mark(
        view=own.view,
        columns=" ".join(map(str, own.columns)),
        code=own.code,
        preprocessing=_PREPROCESSING.dump_json(preprocessing).decode(),
        bias=rule.sign * own.bias,
        weights=packed(rule.sign * own.weight),
    )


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


def _of_column(detector: Column, table: Table, rows: Ints) -> Floats:
    values = next(one for name, one in table.columns.items() if fold(name) == fold(detector.column))[rows]
    wanted = detector.differs_from if detector.equals is None else detector.equals
    if wanted is None:
        return detector.beyond(values.astype(float))
    equal = np.array([spelling(str(value)) == spelling(wanted) for value in values.tolist()], bool)
    return np.where(equal == (detector.equals is not None), 1.0, -1.0)


def _of_measures(detector: Measure, places: Places) -> Floats:
    return detector.beyond(by_name(places.read("properties")[0])[detector.measure])


def _of_embeddings(detector: LinearProbe, places: Places) -> Floats:
    if (embeddings := places.read("vector")[0]).shape[1] != len(detector.vector):
        raise _damaged()
    return np.asarray(embeddings @ detector.vector + detector.bias)


def _of_appearance(mark: Mark, places: Places) -> Floats:
    detector = groups.Detector(mark.view, np.array(mark.columns.split(), int), mark.vector, mark.bias, mark.code)
    images = appearance_at(places)
    try:
        return detector.scores(images)
    except (IndexError, ValueError) as error:
        raise _damaged() from error
