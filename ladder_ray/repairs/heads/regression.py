"""Softmax regression by preconditioned L-BFGS, with each worker summing over its share of the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from sklearn.utils.extmath import randomized_svd

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.share import WHOLE, Share
from ladder_ray.core.threads import blas_threads_for

# These bound the time and memory of a fit.
_MIN_STEPS, _MAX_STEPS, _MAX_WORK = 15, 300, 2e12  # the work is steps x rows x classes x features
_TRIAL_STEPS = 3  # which show whether there is anything to gain, since the first steps gain most
_LOGITS_AT_ONCE = 2**20
_AXES, _ROWS_FOR_AXES = 128, 4096  # the preconditioner's principal axes, and the rows that they are estimated from
_CURVATURE = 0.3  # a typical 1 - sum(p^2), for the preconditioner. It only affects how fast a fit converges


@dataclass(frozen=True)
class Offset:
    """Logits to add during training. They are stored as a linear function of a few signals, to save memory."""

    signals: Floats  # (n, k)
    weight: Floats  # (classes, k)

    @classmethod
    def constant(cls, logits: Floats, count: int) -> Self:
        return cls(np.ones((count, 1)), logits[:, None])

    def of(self, rows: Ints) -> Floats:
        """Return the offset of some rows. -> (rows, classes)"""
        return np.asarray(self.signals[rows].astype(np.float32) @ self.weight.T.astype(np.float32))


class Regression:
    """Minimises sum_i -log softmax(head x_i + offset_i)[y_i] + penalty / 2 * |head - anchor|^2.

    `inputs` is (own rows, width). Its columns are centred, except for the last: a 1 for the bias, which is hardly
    penalised.
    """

    def __init__(self, inputs: Floats, labels: Ints, share: Share = WHOLE) -> None:
        self._inputs, self._labels, self._share = inputs, labels, share
        self._axes, self._variances = principal_axes(inputs, len(labels), share)

    def fit(
        self,
        rows: Ints,
        offset: Offset | None,
        penalty: float,
        anchor: Floats,
        start: Floats | None,
        *,
        trial: bool = False,
    ) -> Floats:
        """Fit a (classes, width) head to `rows`. A large fit stops early, so `start` must not have seen other rows."""
        local, start = self._share.own(rows), anchor if start is None else start
        parts = [local[at] for at in chunks(len(local), max(1, _LOGITS_AT_ONCE // len(anchor)))]
        penalties = np.append(np.full(anchor.shape[1] - 1, penalty), 1e-3)
        steps = int(np.clip(_MAX_WORK / (len(rows) * anchor.size), _MIN_STEPS, _MAX_STEPS))
        steps = _TRIAL_STEPS if trial else steps
        is_large = steps < _MAX_STEPS  # its rows are gathered at each step, which saves a copy and costs it little
        places = list(map(self._share.places, parts))
        blocks = [] if is_large else [self._inputs[at] for at in places]

        def objective(flat: Floats) -> tuple[float, Floats]:
            head = start + self._precondition(flat.reshape(anchor.shape), penalty / len(rows))
            loss, gradient, single = 0.0, np.zeros(anchor.shape), head.astype(np.float32)
            for part, inputs in zip(parts, blocks or (self._inputs[at] for at in places), strict=True):
                logits = inputs @ single.T
                own, residual = cross_entropy(logits + offset.of(part) if offset else logits, self._labels[part])
                loss += own
                gradient += residual.T @ inputs
            sums, decay = self._share.sum(np.append(gradient, loss)), penalties * (head - anchor)
            slope = self._precondition(sums[:-1].reshape(anchor.shape) + decay, penalty / len(rows))
            return (sums[-1] + (decay * (head - anchor)).sum() / 2) / len(rows), slope.ravel() / len(rows)

        # A large fit ends once a step gains about one nat over all its rows, which is less than they can resolve.
        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1 / len(rows) if is_large else 1e-7}
        with blas_threads_for(len(local) * anchor.size):
            found = minimize(objective, np.zeros(anchor.size), jac=True, method="L-BFGS-B", options=options)
        return start + self._precondition(found.x.reshape(anchor.shape), penalty / len(rows))

    def _precondition(self, head: Floats, penalty: float) -> Floats:
        """Multiply by the inverse square root of an approximate Hessian, which saves most of the steps."""
        curvature = _CURVATURE / len(head)
        scales = (curvature * self._variances + penalty) ** -0.5
        scaled = head * scales[-1] + (head @ self._axes.T * (scales - scales[-1])) @ self._axes
        scaled[:, -1] = head[:, -1] * curvature**-0.5
        return np.asarray(scaled)


def principal_axes(inputs: Floats, count: int, share: Share) -> tuple[Floats, Floats]:
    """Estimate the first axes of all `count` rows, without the bias, and their variances. -> (k, width), (k,)"""
    drawn = np.arange(0, count, -(-count // _ROWS_FOR_AXES))
    some = inputs[share.places(share.own(drawn)), :-1]
    covariance = share.sum(some.T @ some) / len(drawn)
    _, variances, axes = randomized_svd(covariance, min(_AXES, len(drawn), some.shape[1]), n_iter=1, random_state=0)
    return np.pad(share.agreed(axes).astype(float), ((0, 0), (0, 1))), share.agreed(variances).astype(float)


def cross_entropy(logits: Floats, labels: Ints) -> tuple[float, Floats]:
    """Return the summed cross-entropy, and its gradient in the logits. (n, classes), (n,) -> float, (n, classes)"""
    truth, shifted = (np.arange(len(labels)), labels), logits - logits.max(axis=1, keepdims=True)
    gradient = np.exp(np.maximum(shifted, -60))  # a smaller probability would be subnormal, and slow
    totals = gradient.sum(axis=1, keepdims=True)
    gradient /= totals
    gradient[truth] -= 1
    return float(np.log(totals, dtype=np.float64).sum() - shifted[truth].sum(dtype=np.float64)), gradient
