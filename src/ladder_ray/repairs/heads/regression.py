"""Softmax regression by preconditioned L-BFGS, with each worker summing over its share of the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.protocols import ProcessGroup

_FEWEST_STEPS, _MOST_STEPS = 15, 300
_MOST_WORK = 2e12  # steps x rows x classes x features
_WORTH_THREADS = 10**9  # rows x classes x features
_LOGITS_AT_ONCE = 2**20
_AXES, _ROWS_FOR_AXES = 128, 4096
_DOUBT = 0.3  # a typical 1 - sum(p^2). It only sets how fast a fit converges


@dataclass(frozen=True)
class Offset:
    """Logits to add, as a linear function of a few signals, so that they need never be held for all the rows."""

    signals: Floats  # (n, k)
    weight: Floats  # (classes, k)

    @classmethod
    def constant(cls, logits: Floats, count: int) -> Self:
        return cls(np.ones((count, 1)), logits[:, None])

    def of(self, rows: Ints) -> Floats:
        """-> (rows, classes)"""
        return np.asarray(self.signals[rows].astype(np.float32) @ self.weight.T.astype(np.float32))


@dataclass(frozen=True)
class Regression:
    """Minimises sum_i -log softmax(head x_i + offset_i)[y_i] + penalty / 2 * |head - anchor|^2.

    The last input is a 1, for the bias, which is all but free of the penalty.
    """

    inputs: Floats  # (n, width), centred but for the last
    labels: Ints
    penalty: float
    process_group: ProcessGroup
    axes: Floats  # (k, width): the inputs' leading axes
    variances: Floats  # (k,)

    @classmethod
    def of(cls, inputs: Floats, labels: Ints, penalty: float, process_group: ProcessGroup) -> Self:
        some = inputs[:: -(-len(inputs) // _ROWS_FOR_AXES), :-1]
        _, values, axes = randomized_svd(some, min(_AXES, *some.shape), n_iter=2, random_state=0)
        # Workers that rounded differently would take different numbers of steps, and wait for each other for ever.
        axes, values = (
            process_group.all_reduce(one.astype(np.float64) * (process_group.rank == 0)) for one in (axes, values)
        )
        return cls(inputs, labels, penalty, process_group, np.pad(axes, ((0, 0), (0, 1))), values**2 / len(some))

    def fit(self, rows: Ints, offset: Offset | None, anchor: Floats, start: Floats | None = None) -> Floats:
        """A large fit takes few steps, so `start` must not know the labels of other rows. -> (classes, width)"""
        mine, start = rows[self.process_group.rank :: self.process_group.size], anchor if start is None else start
        parts = [mine[at] for at in chunks(len(mine), max(1, _LOGITS_AT_ONCE // len(anchor)))]
        blocks = [(part, self.inputs[part]) for part in parts]
        l2_scale = np.append(np.full(anchor.shape[1] - 1, self.penalty), 1e-3)
        steps = int(np.clip(_MOST_WORK / (len(rows) * anchor.size), _FEWEST_STEPS, _MOST_STEPS))

        def objective(flat: Floats) -> tuple[float, Floats]:
            head = start + self._whitened(flat.reshape(anchor.shape), len(rows))
            loss, gradient, single = 0.0, np.zeros(anchor.shape), head.astype(np.float32)
            for part, inputs in blocks:
                logits = inputs @ single.T
                own, residual = cross_entropy(logits + offset.of(part) if offset else logits, self.labels[part])
                loss += own
                gradient += residual.T @ inputs
            sums, pull = self.process_group.all_reduce(np.append(gradient, loss)), l2_scale * (head - anchor)
            slope = self._whitened(sums[:-1].reshape(anchor.shape) + pull, len(rows))
            return (sums[-1] + (pull * (head - anchor)).sum() / 2) / len(rows), slope.ravel() / len(rows)

        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-7}
        # NumPy and SciPy each bring a BLAS, whose idle threads spin against the other's. That outweighs a small sum.
        with threadpool_limits(1 if len(mine) * anchor.size < _WORTH_THREADS else None, "blas"):
            found = minimize(objective, np.zeros(anchor.size), jac=True, method="L-BFGS-B", options=options)
        return start + self._whitened(found.x.reshape(anchor.shape), len(rows))

    def _whitened(self, head: Floats, count: int) -> Floats:
        """Times the inverse root of the objective's rough curvature. That saves most of the steps."""
        soft_error = _DOUBT / len(head)
        scales = (soft_error * self.variances + self.penalty / count) ** -0.5
        whitened = head * scales[-1] + (head @ self.axes.T * (scales - scales[-1])) @ self.axes
        whitened[:, -1] = head[:, -1] * soft_error**-0.5
        return np.asarray(whitened)


def cross_entropy(logits: Floats, labels: Ints) -> tuple[float, Floats]:
    """Its sum, and its gradient in the logits. (n, classes), (n,)"""
    truth, shifted = (np.arange(len(labels)), labels), logits - logits.max(axis=1, keepdims=True)
    gradient = np.exp(np.maximum(shifted, -60))  # a smaller probability would be subnormal, and slow
    totals = gradient.sum(axis=1, keepdims=True)
    gradient /= totals
    gradient[truth] -= 1
    return float(np.log(totals, dtype=np.float64).sum() - shifted[truth].sum(dtype=np.float64)), gradient
