"""LADDER's three repairs (section 2.3): heads retrained on sets that are balanced over a hypothesis."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.training_set import AttributeScores, FittedHead, TrainingSet, keep_original

_SIZES = (10, 25, 50, 100, 200, 400, 1600)  # results depend much on n, so it is chosen among these out of fold
_MAX_HYPOTHESES = 8  # each costs a fit for every fold and size (a round number)
_Fit = Callable[[Sequence[AttributeScores], int, Ints], Heads]  # from the hypotheses, n, and the rows to choose from


def balanced_set(scores: Floats, labels: Ints, rows: Ints, n: int) -> Ints:
    """Select D_bal (LADDER, section 2.3): each class's n highest and n lowest scorers among `rows`. -> (chosen,)"""
    chosen = []
    for at in rows_by(labels[rows]):
        ordered = rows[at][np.argsort(scores[rows[at]], kind="stable")]
        chosen += [ordered[:n], ordered[-n:]]
    return np.unique(np.concatenate(chosen))


def one_slice(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with slice info (LADDER, section 2.3, scenario 1): fit one head for the first hypothesis alone."""
    return _with_best_n("slice", "The head was retrained", training, partial(_tune, training, fitter), 1)


def sequential(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with sequential tuning (LADDER, section 2.3, scenario 2.1): tune one head for each hypothesis in turn."""
    fit = partial(_tune, training, fitter)
    return _with_best_n("sequential", "The head was tuned for each hypothesis in turn,", training, fit, _MAX_HYPOTHESES)


def paper_ensemble(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """DFR with an ensemble (LADDER, section 2.3, scenario 2.2): a head for each hypothesis, routed by z-scored s_H."""

    def fit(attributes: Sequence[AttributeScores], n: int, rows: Ints) -> Heads:
        each = [_tune(training, fitter, [one], n, rows) for one in attributes]
        scores = np.stack([one.scores[rows] for one in attributes])
        spread = np.maximum(scores.std(axis=1), 1e-12)
        weight, bias = np.concatenate([one.weight for one in each]), np.concatenate([one.bias for one in each])
        router = np.stack([np.asarray(one.weight) for one in attributes]) / spread[:, None]
        return Heads(weight, bias, router, -scores.mean(axis=1) / spread)

    return _with_best_n("paper-ensemble", "A head was trained for each hypothesis,", training, fit, _MAX_HYPOTHESES)


def _tune(training: TrainingSet, fitter: Fitter, attributes: Sequence[AttributeScores], n: int, rows: Ints) -> Heads:
    """Fit a head to each attribute's balanced set in turn, anchored to the last fit. The most important comes last."""
    head = fitter.centre
    for attribute in reversed(attributes):
        chosen = balanced_set(attribute.scores, training.labels, rows, n)
        counts = np.maximum(np.bincount(fitter.labels[chosen], minlength=len(fitter.classes)), 1)
        # The offset is the same for all classes, unless one is too small to fill its share.
        head = fitter.fit(chosen, offset=Offset.constant(np.log(counts), len(fitter.labels)), anchor=head)
    return fitter.heads(head)


def _with_best_n(method: str, lead_in: str, training: TrainingSet, fit: _Fit, limit: int) -> FittedHead:
    """Fit with the n that is most accurate out of fold, unless the user has set it."""
    used = [one for one in training.attributes if one.weight is not None][:limit]
    if not used:
        return keep_original(training, f"no hypothesis held up, and the method {method} needs one")
    largest = np.bincount(training.labels).max()
    sizes = [training.n] if training.n else [n for n in _SIZES if 2 * n < largest] or [_SIZES[0]]
    held_out = {n: training.held_out(partial(fit, used, n)) for n in sizes}
    n = max(reversed(sizes), key=lambda size: training.judge.accuracy(held_out[size]))
    account = f"{lead_in} on each class's {n} highest and {n} lowest scorers."
    return FittedHead(method, fit(used, n, training.rows), held_out[n], account, tuple(one.name for one in used))
