"""A user's hunch, put to the audit's own tests on a finished run: a phrase, example images, or a column."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from ladder_ray.core.arrays import Floats, Ints, Texts
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, WriteError, some
from ladder_ray.core.hypotheses import directions
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute
from ladder_ray.data.columns import MAX_CATEGORIES, id_key
from ladder_ray.data.truth import read_column
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.exemplars import likeness, typicality
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.user_phrase import as_hypothesis
from ladder_ray.discover.probing import ProbedSide, Trial, probe_column, probe_level, probe_measure, probe_phrase
from ladder_ray.discover.projection import ScorerFitter, fit_projection
from ladder_ray.engine.feature_set import FeatureSet, StoredClasses
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.lifecycle.unlabelled import unlabelled_table
from ladder_ray.run.probe_ledger import ProbeLedger
from ladder_ray.run.state import read_sample

OwnMeasure: TypeAlias = str | pd.Series | Callable[[Image.Image], object]
MOST_EXAMPLES = 200
_MOST_EMBEDDED, _MOST_MEASURED = 2000, 20_000  # val images, for examples and for a function of an image
_SAME_PICTURE = 0.98  # the cosine from which an image may be a copy of an example
_SHOWN = 8


class Tested(NamedTuple):
    kind: Literal["phrase", "examples", "column"]
    words: str
    sides: Sequence[ProbedSide]
    rows: Ints  # those that the sides' `typical` is over
    number: int
    level: float
    matching: Ints = np.empty(0, int)  # the rows that the encoder takes to match it best
    detector: EmbeddingProbe | None = None  # of examples


def by_phrase(run: FinishedRun, phrase: str, settings: Settings) -> Tested:
    """From the stored sample, so that it needs neither the images nor the classifier."""
    assert run.encoder
    stored, features = read_sample(run.folder, run.task.name), _features(run)
    if not run.encoder.source.has_fingerprint(stored.encoder):
        raise InputError(f"The encoder {settings.encoder.model} is not the one that saw the images. Audit again.")
    rows = np.searchsorted(run.table.rows, stored.rows)
    sample = features.sample(rows, stored.embeddings, stored.weights)
    bank, examples = PhraseBank(run.classes, run.encoder.texts, vocabulary()), sample.examples
    projection = fit_projection(examples.observed.features, sample.embeddings, examples.strata)
    hypothesis = as_hypothesis(phrase, bank.vocabulary, bank)
    number, trial = _counted(run, phrase, StoredClasses(features, features.val, settings.seed), settings)
    sides = probe_phrase(hypothesis, ScorerFitter(sample, projection), bank, trial)
    best = _highest(sample.embeddings @ directions([hypothesis], bank)[0], rows)
    return Tested("phrase", phrase, sides, rows, number, trial.level, best)


def by_examples(run: FinishedRun, images: Sequence[str], settings: Settings) -> Tested:
    """The examples may have been picked among the errors, so they, their copies and their groups take no part."""
    assert run.encoder
    own, examples = _examples(run, images)
    rows = run.drawn(run.val, _MOST_EMBEDDED)
    embeddings = run.embeddings(rows)
    own = np.union1d(own, rows[(embeddings @ examples.T).max(axis=1) >= _SAME_PICTURE]).astype(int)
    groups = np.arange(len(run.table)) if run.table.groups is None else run.table.groups
    others = ~np.isin(groups[rows], groups[own])
    if others.sum() < settings.discover.min_images:
        raise InputError("Too few val images are left to test on, besides the examples and the images of their groups.")
    rows, embeddings = rows[others], embeddings[others]
    detector = run.encoder.probe(*likeness(examples, embeddings))
    scores = np.full(len(run.table), np.nan)
    scores[rows] = detector.of_vectors(embeddings)
    features, words = replace(_features(run), scored={detector.key: scores}), f"like {some(images, 1)}"
    attribute = Attribute("probe", words, detector, "like the examples", "unlike the examples")
    asked = f"examples {digest(*sorted(images))}"
    number, trial = _counted(run, asked, StoredClasses(features, rows, settings.seed), settings)
    tested = features.examples(rows)
    sides = probe_measure(attribute, tested, typicality(embeddings, tested.labels), trial)
    return Tested("examples", words, sides, rows, number, trial.level, _highest(scores[rows], rows), detector)


def by_column(run: FinishedRun, measure: OwnMeasure, settings: Settings) -> Tested:
    """On the val images that it has a value for."""
    series = _series(run, measure, settings)
    name, (rows, values) = str(series.name or "the measure"), _on_val(run, series)
    column: Any = np.full(len(run.table), None if values.dtype == object else np.nan, values.dtype)
    column[rows] = values
    features = replace(_features(run), table=replace(run.table, columns={name: column}))
    val = StoredClasses(features, rows, settings.seed)
    number, trial = _counted(run, f"column {digest(rows, values.tolist())}", val, settings)
    pooled = val.rows_of(None)
    return Tested("column", name, probe_column(name, features.examples(pooled), trial), pooled, number, trial.level)


def _features(run: FinishedRun) -> FeatureSet:
    return FeatureSet(run.table, run.val_features(), run.head)


def _counted(run: FinishedRun, asked: str, val: StoredClasses, settings: Settings) -> tuple[int, Trial]:
    """Each hunch counts against the next."""
    ledger = ProbeLedger(run.folder, digest(run.state.features, *sorted(run.table.fingerprints[run.val])))
    asked = f"{run.task.name}: {asked}" if run.task.name else asked
    try:
        run.folder.make_private()
        number = ledger.record(asked)
    except (OSError, WriteError):
        number = ledger.number(asked)
        run.runtime.progress.say(f"{run.folder.root} cannot be written to, so later probes will not count this one.")
    level = probe_level(settings.confirm.false_discovery_rate, number)
    return number, Trial(val, level, settings, np.random.default_rng(settings.seed))


def _highest(scores: Floats, rows: Ints) -> Ints:
    return rows[np.argsort(-scores, kind="stable")[:_SHOWN]]


def _examples(run: FinishedRun, images: Sequence[str]) -> tuple[Ints, Floats]:
    """The run's rows that are among the images, and the embeddings of all the images."""
    if not 0 < len(images) <= MOST_EXAMPLES:
        raise InputError(f"Give from 1 to {MOST_EXAMPLES} example images, as files or by their ids in the run.")
    by_id = {id_key(key): row for row, key in enumerate(run.table.ids)}
    rows = np.unique([by_id[id_key(image)] for image in images if id_key(image) in by_id]).astype(int)
    embeddings, known = [run.embeddings(rows)] if len(rows) else [], [rows]
    for image in dict.fromkeys(image for image in images if id_key(image) not in by_id):
        if not (file := Location.of(image)).is_file():
            raise InputError(f'"{image}" is no file, and no id in the run. Its ids are such as {run.table.ids[0]}.')
        table = unlabelled_table(run.runtime, file.parent, [file.name], run.table.decoding)
        shards = run.on(table).embeddings(np.arange(1))
        if shards.unreadable:
            raise InputError(f"The example {image} cannot be read: {shards.unreadable[0]}.")
        embeddings.append(shards.read("vector", np.arange(1)))
        known.append(np.flatnonzero(run.table.fingerprints.isin(table.fingerprints[:])))
    return np.concatenate(known), np.vstack(embeddings)


def _series(run: FinishedRun, measure: OwnMeasure, settings: Settings) -> pd.Series:
    if isinstance(measure, pd.Series):
        return measure
    if isinstance(measure, str | os.PathLike):
        table, _, name = os.fspath(measure).rpartition(":")
        if not (table and name and Location.of(table).is_file()):
            raise InputError(
                f'"{measure}" must be a table that exists and one of its columns, as in measures.csv:glare.'
            )
        return read_column(Location.of(table), name, run.table.ids[:].tolist(), settings.data)
    if not callable(measure):
        raise InputError('A column is "TABLE:NAME", a Series that is indexed by id, or a function of an image.')
    if not run.has_images:
        raise InputError(f"{run.folder.root} was audited from features alone, so it has no images to measure.")
    rows, values = run.drawn(run.val, _MOST_MEASURED), list[Any]()
    run.require_unchanged(rows)
    for row in rows:
        run.runtime.progress.advance(len(values), len(rows), "images")
        values.append(measure(run.table.image(row)))
    name = getattr(measure, "__name__", "")
    return pd.Series(values, run.table.ids[rows], name=name if name.isidentifier() else None).infer_objects()


def _on_val(run: FinishedRun, series: pd.Series) -> tuple[Ints, Floats | Texts]:
    """Numbers with over two values stay numbers, and all else is a category."""
    series = series.set_axis([id_key(str(key)) for key in series.index]).replace([np.inf, -np.inf], np.nan).dropna()
    if series.index.has_duplicates:
        raise InputError(f'The column has two values for "{series.index[series.index.duplicated()][0]}". Give it one.')
    places = series.index.get_indexer([id_key(key) for key in run.table.ids[run.val]])
    if (places < 0).all():
        raise InputError(
            f"The column has no value for any val image. Their ids are such as {run.table.ids[run.val[0]]}."
        )
    rows, values = run.val[places >= 0], series.iloc[places[places >= 0]]
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        return rows, values.to_numpy(float)
    if (count := values.astype(str).nunique()) > MAX_CATEGORIES:
        raise InputError(
            f"The column has {count:,} categories, over the limit of {MAX_CATEGORIES}. Merge the rare ones."
        )
    return rows, values.astype(str).to_numpy(object)
