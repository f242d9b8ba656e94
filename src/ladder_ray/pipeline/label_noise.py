"""Which labels are doubtful, by a second opinion from the classifier's features and the encoder's embeddings."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats, Ints, chunks, unit
from ladder_ray.core.errors import InputError
from ladder_ray.core.splits import folds, random_stream
from ladder_ray.engine.finished_run import FinishedRun
from ladder_ray.monitoring.discriminant import FOLDS, cells_of
from ladder_ray.monitoring.label_quality import SecondOpinion
from ladder_ray.store.shards import Shards

_MOST_TO_FIT, _ROWS_AT_ONCE, _MOST_CAUSES = 20_000, 4096, 50
_FEWEST_TO_DOUBT = 5  # images of the class


def doubts(run: FinishedRun, seed: int) -> tuple[Ints, Floats]:
    """Return each image's likeliest other class, and the chance that its label is wrong.

    Val is judged by val alone, so that no test label can reach an audit by way of a correction.
    """
    table, everything = run.table, np.arange(len(run.table))
    fold = np.zeros(len(table), int)
    for rows in filter(len, splits := (run.val, np.flatnonzero(table.is_test))):
        fold[rows] = folds(table.labels[rows], table.groups_of(rows), FOLDS, random_stream(seed, "labels"))
    if min(len(np.unique(one[run.val])) for one in (table.labels, fold)) < 2 or len(run.val) < 4 * FOLDS:
        raise InputError(
            f"Labels are checked against each other, which takes {4 * FOLDS} val images, of two classes and two groups."
        )
    reads = run.encoder and (run.findings.reading is None or run.findings.reading.can_read)
    read = _joined([run.features(), *([run.scorer.embeddings(everything)] if reads else [])], run.drawn(run.val, 1000))
    weak, suggested, odds = run.first_causes(_MOST_CAUSES)[1], table.labels.copy(), np.zeros(len(table))
    with run.runtime.progress.stage("labels", "Checking each label against the others"):
        for judged, taught in zip(filter(len, splits), (run.val, everything), strict=False):
            rows, counts = run.drawn(taught, _MOST_TO_FIT), np.zeros((FOLDS, len(run.classes)), int)
            np.add.at(counts, (fold[rows], labels := table.labels[rows]), 1)
            opinion = SecondOpinion.fit(read(rows), labels, cells_of(labels, weak[rows])[0], fold[rows], counts.shape)
            for some in (judged[at] for at in chunks(len(judged), _ROWS_AT_ONCE)):
                suggested[some], odds[some] = opinion.doubts(read(some), table.labels[some], fold[some])
            # Little can be said against the label of a class that the fit has hardly seen.
            seen = (counts.sum(axis=0) - counts)[fold[judged], table.labels[judged]]
            odds[judged[seen < _FEWEST_TO_DOUBT]] = -np.inf
    return suggested, scipy.special.expit(odds)


def _joined(spaces: Sequence[Shards], sample: Ints) -> Callable[[Ints], Floats]:
    """Read each image's vectors side by side, scaled so that each space has the same spread on the `sample`."""
    spreads = [max(float(np.linalg.norm(unit(one.read("vector", sample)).std(axis=0))), 1e-6) for one in spaces]
    return lambda rows: np.hstack(
        [unit(one.read("vector", rows)) / spread for one, spread in zip(spaces, spreads, strict=True)]
    )
