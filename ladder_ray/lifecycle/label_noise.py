"""Which labels are doubtful, by a second opinion from the classifier's features and the encoder's embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks, rows_by, unit
from ladder_ray.core.errors import InputError
from ladder_ray.core.splits import folds, random_stream
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.monitoring.discriminant import FOLDS, cells_of
from ladder_ray.monitoring.label_quality import SecondOpinion, among_copies
from ladder_ray.run.shards import Shards

_MOST_TO_FIT, _ROWS_AT_ONCE, _MOST_CAUSES = 20_000, 4096, 50
_FEWEST_TO_LEARN = 5  # images of a class, in the other folds


@dataclass(frozen=True)
class Doubts:
    """For each image."""

    suggested: Ints  # its likeliest other class
    scores: Floats  # the chance that its label is wrong, or NaN if that could not be judged
    conflicts: Bools  # whether it has a copy with another label


class _Judge:
    def __init__(self, run: FinishedRun, fold: Ints) -> None:
        self._run, self._labels, self._fold = run, run.table.labels, fold
        spaces = [run.features(), *([run.scorer.embeddings(np.arange(len(fold)))] if run.encoder_reads else [])]
        self._read, self._weak = _joined(spaces, run.drawn(run.val, 1000)), run.first_causes(_MOST_CAUSES)[1]
        self.suggested = pd.Index(run.classes).get_indexer(run.predictions.original)
        self._right = self.suggested == self._labels
        self.odds = np.full(len(fold), np.nan)  # the log odds that the label is wrong
        self.log_chances = np.zeros(len(fold))  # of the label, by the image alone

    def judge(self, judged: Ints, taught: Ints) -> None:
        """Only the labels of `taught` have a say, and each image's only once."""
        table = self._run.table
        taught = taught[~pd.DataFrame({"image": table.copies, "label": table.labels}).iloc[taught].duplicated()]
        rows, counts = self._run.drawn(taught, _MOST_TO_FIT), np.zeros((FOLDS, len(self._run.classes)), int)
        np.add.at(counts, (self._fold[rows], self._labels[rows]), 1)
        is_learnt = counts.sum(axis=0) - counts >= _FEWEST_TO_LEARN
        classes = np.flatnonzero(is_learnt.any(axis=0))
        known = is_learnt[self._fold[judged], self._labels[judged]] & (len(classes) > 1)
        if known.any():
            self._by_second_opinion(judged[known], rows[np.isin(self._labels[rows], classes)], classes)
        # A classifier that misses most of a small class may not know it, and then says nothing of its labels.
        recalls = pd.Series(self._right[taught]).groupby(self._labels[taught]).mean()
        if len(rest := judged[~known & np.isin(self._labels[judged], recalls.index[recalls >= 1 / 2])]):
            self._by_classifier(rest, rows)

    def _by_second_opinion(self, judged: Ints, taught: Ints, classes: Ints) -> None:
        labels = np.searchsorted(classes, self._labels[taught])
        cells = cells_of(labels, self._weak[taught])[0]
        opinion = SecondOpinion.fit(self._read(taught), labels, cells, self._fold[taught], (FOLDS, len(classes)))
        self._record(opinion, judged, self._read, self._fold, classes)

    def _by_classifier(self, judged: Ints, taught: Ints) -> None:
        """For classes that are too small to learn. The classifier has learnt them from other images."""
        head, one_fold = self._run.head, np.zeros_like(self._fold)

        def read(rows: Ints) -> Floats:
            return self._run.features().read("vector", rows)

        opinion = SecondOpinion(head.weight.transpose(0, 2, 1), head.bias)
        opinion = opinion.calibrated(read(taught), self._labels[taught], one_fold[taught])
        self._record(opinion, judged, read, one_fold, np.arange(len(self._run.classes)))

    def _record(
        self, opinion: SecondOpinion, judged: Ints, read: Callable[[Ints], Floats], fold: Ints, classes: Ints
    ) -> None:
        for rows in (judged[at] for at in chunks(len(judged), _ROWS_AT_ONCE)):
            suggested, odds = opinion.doubts(read(rows), np.searchsorted(classes, self._labels[rows]), fold[rows])
            self.suggested[rows], self.odds[rows] = classes[suggested], odds
            self.log_chances[rows] = scipy.special.log_expit(opinion.prior_odds - odds)


def doubts(run: FinishedRun, seed: int) -> Doubts:
    """Val is judged by val alone, so that no test label can reach an audit by way of a correction."""
    table, fold = run.table, np.zeros(len(run.table), int)
    for rows in filter(len, splits := (run.val, np.flatnonzero(table.is_test))):
        fold[rows] = folds(table.labels[rows], table.groups_of(rows), FOLDS, random_stream(seed, "labels"))
    if min(len(np.unique(one[run.val])) for one in (table.labels, fold)) < 2 or len(run.val) < 4 * FOLDS:
        raise InputError(
            f"Labels are checked against each other, which takes {4 * FOLDS} val images, of two classes and two groups."
        )
    judge = _Judge(run, fold)
    with run.runtime.progress.stage("labels", "Checking each label against the others"):
        for judged, taught in zip(filter(len, splits), (run.val, np.arange(len(table))), strict=False):
            judge.judge(judged, taught)
    assert table.copies is not None
    conflicts = pd.Series(table.labels).groupby(table.copies).transform("nunique").to_numpy() > 1
    suggested, scores, disputed = judge.suggested, scipy.special.expit(judge.odds), np.flatnonzero(conflicts)
    for rows in (disputed[at] for at in rows_by(table.copies[disputed])):
        chances = np.zeros(len(rows)) if np.isnan(scores[rows]).any() else judge.log_chances[rows]
        suggested[rows], at_least = among_copies(table.labels[rows], chances)
        scores[rows] = np.fmax(scores[rows], at_least)
    return Doubts(suggested, scores, conflicts)


def _joined(spaces: Sequence[Shards], sample: Ints) -> Callable[[Ints], Floats]:
    """Read each image's vectors side by side, scaled so that each space has the same spread on the `sample`."""
    spreads = [max(float(np.linalg.norm(unit(one.read("vector", sample)).std(axis=0))), 1e-6) for one in spaces]
    return lambda rows: np.hstack(
        [unit(one.read("vector", rows)) / spread for one, spread in zip(spaces, spreads, strict=True)]
    )
