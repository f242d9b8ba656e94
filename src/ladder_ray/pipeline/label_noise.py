"""Which labels are doubtful, by a second opinion from the classifier's features and another from the encoder's."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import margins
from ladder_ray.core.splits import folds, random_stream
from ladder_ray.engine.finished_run import FinishedRun
from ladder_ray.monitoring.discriminant import FOLDS, Discriminants, by_class, cells_of

_MOST_TO_FIT, _ROWS_AT_ONCE, _MOST_CAUSES = 20_000, 4096, 50
_FEWEST_TO_DOUBT = 5  # images of the class


def doubts(run: FinishedRun, seed: int) -> tuple[Ints, Floats]:
    """Return each image's likeliest other class, and the chance that it is of that one and not of its label.

    Val is judged by val alone, so that no test label can reach an audit by way of a correction.
    """
    table, everything = run.table, np.arange(len(run.table))
    if len(np.unique(table.labels[run.val])) < 2 or len(run.val) < 4 * FOLDS:
        raise InputError(f"Labels are checked against each other, which takes two classes and {4 * FOLDS} val images.")
    readers: list[Callable[[Ints], Floats]] = [partial(run.features().read, "vector")]
    if run.encoder and (run.findings.reading is None or run.findings.reading.can_read):
        readers.append(partial(run.scorer.embeddings(everything).read, "vector"))
    weak, suggested, odds = run.first_causes(_MOST_CAUSES)[1], table.labels.copy(), np.zeros(len(table))
    with run.runtime.progress.stage("labels", "Checking each label against the others"):
        for judged, taught in ((run.val, run.val), (np.flatnonzero(table.is_test), everything)):
            if not len(judged):
                continue
            fold, rows = np.full(len(table), -1), run.drawn(taught, _MOST_TO_FIT)
            fold[judged] = folds(table.labels[judged], table.groups_of(judged), FOLDS, random_stream(seed, "labels"))
            cells, classes, _ = cells_of(table.labels[rows], weak[rows])
            counts = np.zeros((len(run.classes), FOLDS + 1), int)
            np.add.at(counts, (table.labels[rows], fold[rows]), 1)
            fits = [Discriminants.fit(read(rows), cells, len(classes), fold[rows]) for read in readers]
            for some in (judged[at] for at in chunks(len(judged), _ROWS_AT_ONCE)):
                logits = (fit.logits(read(some), fold[some]) for fit, read in zip(fits, readers, strict=True))
                opinion = np.mean([by_class(one, classes, len(run.classes)) for one in logits], axis=0)
                # Little can be said against the label of a class that the fit has hardly seen.
                own = table.labels[some]
                known = counts[own].sum(axis=1) - counts[own, fold[some]] >= _FEWEST_TO_DOUBT
                odds[some] = np.where(known, -margins(opinion, own), -np.inf)
                opinion[np.arange(len(some)), table.labels[some]] = -np.inf
                suggested[some] = opinion.argmax(axis=1)
    return suggested, scipy.special.expit(odds)
