"""How like a cause, a slice or a phrase each image of a pool is, for `find`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.errors import InputError
from ladder_ray.core.scorers import Column, EmbeddingProbe, Portable
from ladder_ray.core.splits import folds, random_stream
from ladder_ray.engine.features import extract_features
from ladder_ray.engine.scoring import TableScorer, class_signs, why_not
from ladder_ray.lifecycle.definitions import UndefinableError, defined, of_phrase
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.models.backbone import Backbone
from ladder_ray.monitoring.discriminant import FOLDS, Discriminants, log_chance

_EACH_SIDE = 150  # weak images, and others of their classes, that are learnt from even if the sample has fewer
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Likeness:
    """A discriminant over each class's weak images and its others. The classifier itself mistakes the weak ones."""

    run: FinishedRun
    discriminants: Discriminants
    wanted: Bools  # (cells,)
    backbone: Backbone | None  # if it reads the classifier's features, and not the encoder's embeddings

    @classmethod
    def fit(cls, run: FinishedRun, weak: Bools, wanted: Bools, backbone: Backbone | None) -> Self | None:
        """`weak` and `wanted` are over the run's images. None if val has none that is wanted."""
        table, val, rows = run.table, run.val, run.sampled
        in_classes = np.isin(table.labels, table.labels[wanted])
        for side in (weak, in_classes & ~weak):
            more = max(0, _EACH_SIDE - int(side[rows].sum()))
            rows = np.union1d(rows, run.drawn(np.setdiff1d(val[side[val]], rows), more))
        _, first, cells = np.unique(2 * table.labels[rows] + weak[rows], return_index=True, return_inverse=True)
        fold = folds(cells, table.groups_of(rows), FOLDS, random_stream(0, "find"))
        if not wanted[rows].any() or len(np.unique(fold)) < 2:
            return None
        x = run.features().read("vector", rows) if backbone else run.embeddings(rows)
        return cls(run, Discriminants.fit(x, cells, len(first), fold), wanted[rows[first]], backbone)

    def of(self, scorer: TableScorer, rows: Ints) -> Floats:
        if self.backbone:
            runtime, pool = self.run.runtime, scorer.table.take(rows)
            with runtime.progress.stage("extract", "Running the classifier"):
                shards = extract_features(runtime, pool, self.backbone, self.run.head, {}, 1, cache="pool").shards
        else:
            shards = scorer.embeddings(rows)
        readable, found = shards.in_stored_order(np.flatnonzero(shards.readable)), np.full(len(rows), np.nan)
        for batch in (readable[at] for at in chunks(len(readable), _ROWS_AT_ONCE)):
            found[batch] = log_chance(self.discriminants, self.wanted, shards.read("vector", batch))
        return found


@dataclass(frozen=True)
class Relevance:
    """The chance that an image has an attribute, times the chance that it is of the images that are wanted."""

    detector: Portable | None = None
    sign: int = 1  # -1 if the images without the attribute are wanted
    likeness: Likeness | None = None

    def of(self, scorer: TableScorer, rows: Ints) -> Floats:
        """Its logarithm, or NaN for an image that cannot be read. (n,) -> (n,)"""
        found = self.likeness.of(scorer, rows) if self.likeness else np.zeros(len(rows))
        if self.detector is None:
            return found
        scores = self.sign * scorer.scores(self.detector, rows)
        if not isinstance(self.detector, EmbeddingProbe) and not np.isnan(scores).all():  # its units are its own
            scores = 2 * scores / max(float(np.nanstd(scores)), 1e-9)
        return np.asarray(found + scipy.special.log_expit(scores))


def to_phrase(run: FinishedRun, phrase: str) -> Relevance:
    return Relevance(of_phrase(run, phrase)[0].detector)


def like(run: FinishedRun, key: str, backbone: Callable[[], Backbone]) -> Relevance:
    """To the weak images of a cause, a slice or a kept slice. The classifier's `backbone` is loaded only if needed."""
    kept = next((entry for entry in run.state.kept if entry.id == key), None)
    is_kept = kept is not None
    with suppress(UndefinableError):
        kept = kept or defined(run, key)
    if kept is None:
        weak = _weak_images(run, key)
        if likeness := Likeness.fit(run, weak, weak, backbone()):
            return Relevance(likeness=likeness)
        raise InputError(f"{key} has too few val images to look for more like them. Describe them with --phrase.")
    if isinstance(kept.detector, Column):
        raise InputError(f'{key} goes by the column "{kept.detector.column}", so choose images by that column.')
    if why := why_not(kept.detector, run.table, run.encoder, has_images=True):
        raise InputError(f"The slice {key} {why}.")
    signs, labels, say = class_signs(kept, run.classes), run.table.labels, run.runtime.progress.say
    if signs.max() > 0 > signs.min():
        say(f"{key} has another weak side in each class, so the images are ranked by its attribute alone.")
        return Relevance(kept.detector)
    sign = 1 if signs.max() > 0 else -1
    if signs.all():
        return Relevance(kept.detector, sign)
    weak = run.kept_members(key) if is_kept else _weak_images(run, key)
    if not (likeness := Likeness.fit(run, weak, signs[labels] != 0, None if run.encoder_reads else backbone())):
        say(f"Val has no image of the classes of {key}, so the images are ranked by its attribute alone.")
    return Relevance(kept.detector, sign, likeness)


def _weak_images(run: FinishedRun, key: str) -> Bools:
    cause = next((cause for cause in run.findings.causes if cause.id == key), None)
    if cause is None:
        return run.members(key)
    return weak if (weak := run.weak(cause)).any() else run.having(cause)
