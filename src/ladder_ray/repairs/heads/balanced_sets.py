"""LADDER's three repairs (section 2.3): heads retrained on sets that are balanced over a hypothesis."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.scoring import balanced_accuracy
from ladder_ray.repairs.training_set import Attribute, FittedHead, TrainingSet, keep_original

_SIZES = (10, 25, 50, 100, 200, 400, 1600)
_MOST_HYPOTHESES = 8

Recipe = Callable[[Sequence[Attribute], int, Ints], Heads]  # hypotheses, n, and the rows to choose from


def balanced_set(scores: Floats, labels: Ints, rows: Ints, n: int) -> Ints:
    """D_bal: of `rows`, every class's n highest and n lowest scorers. A class of fewer than 2n gives all it has."""
    chosen = []
    for at in rows_by(labels[rows]):
        ordered = rows[at][np.argsort(scores[rows[at]], kind="stable")]
        chosen += [ordered[:n], ordered[-n:]]
    return np.unique(np.concatenate(chosen))


def one_slice(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with slice information: one head, for the first hypothesis alone."""

    def fit(cues: Sequence[Attribute], n: int, rows: Ints) -> Heads:
        return fitter.heads(_tune(training, fitter, cues[0], n, rows))

    return _with_best_n("slice", "The head was retrained", training, fit, 1)


def sequential(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with sequential tuning: one head, tuned for each hypothesis in turn. The most important comes last."""

    def fit(cues: Sequence[Attribute], n: int, rows: Ints) -> Heads:
        head = _tune(training, fitter, cues[-1], n, rows)
        for cue in reversed(cues[:-1]):
            head = _tune(training, fitter, cue, n, rows, anchor=head)
        return fitter.heads(head)

    return _with_best_n("sequential", "The head was tuned for each hypothesis in turn,", training, fit)


def ensemble(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with an ensemble: a head for each hypothesis. An image goes to that of its highest standardised score."""

    def fit(cues: Sequence[Attribute], n: int, rows: Ints) -> Heads:
        each = [fitter.heads(_tune(training, fitter, cue, n, rows)) for cue in cues]
        scores = np.stack([cue.scores[rows] for cue in cues])
        spread = np.maximum(scores.std(axis=1), 1e-12)
        return Heads(
            np.concatenate([heads.weight for heads in each]),
            np.concatenate([heads.bias for heads in each]),
            np.stack([np.asarray(cue.weight) for cue in cues]) / spread[:, None],
            -scores.mean(axis=1) / spread,
        )

    return _with_best_n("ensemble", "A head was trained for each hypothesis,", training, fit)


def _tune(
    training: TrainingSet, fitter: Fitter, cue: Attribute, n: int, rows: Ints, anchor: Floats | None = None
) -> Floats:
    chosen = balanced_set(cue.scores, training.labels, rows, n)
    counts = np.maximum(np.bincount(fitter.labels[chosen], minlength=len(fitter.classes)), 1)
    # The offset is level unless a class is too small to fill its share.
    return fitter.fit(chosen, offset=Offset.constant(np.log(counts), len(fitter.labels)), anchor=anchor)


def _with_best_n(
    method: str, deed: str, training: TrainingSet, fit: Recipe, limit: int = _MOST_HYPOTHESES
) -> FittedHead:
    cues = [cue for cue in training.cues if cue.weight is not None][:limit]
    if not cues:
        return keep_original(training, f"no hypothesis held up, and the method {method} needs one")
    largest = np.bincount(training.labels).max()
    sizes = [training.n] if training.n else [n for n in _SIZES if 2 * n < largest] or [_SIZES[0]]
    held_out = {n: training.held_out(partial(fit, cues, n)) for n in sizes}
    n = max(reversed(sizes), key=lambda size: balanced_accuracy(training, held_out[size]))
    account = f"{deed} on each class's {n} highest and {n} lowest scorers."
    return FittedHead(method, fit(cues, n, training.rows), held_out[n], account, tuple(cue.name for cue in cues))
