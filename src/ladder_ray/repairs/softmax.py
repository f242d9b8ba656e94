"""Softmax regression on the classifier's features, by L-BFGS, with each worker summing over its share of the rows."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import Team

_STEPS = 300
_PRIOR_VARIANCE = 2.5  # of a logit. It sets the L2 penalty alike for features of any width and scale


class Fitter:
    """Fits heads in a standard space: features centred, scaled by one number, and followed by a 1 for the bias.

    A head here is (classes, features + 1), over the classes that have examples. Any others keep their original
    rows, and then a fit is drawn to the original head and not to zero, so that old and new rows stay on one scale.
    """

    def __init__(self, features: Floats, labels: Ints, original: Heads, team: Team) -> None:
        self.classes, self.labels = np.unique(labels, return_inverse=True)
        self._original, self._team = original, team
        self._mean = features.mean(axis=0, dtype=np.float64)
        self._scale = float(features.std(axis=0).mean()) or 1.0
        self.inputs = np.column_stack([(features - self._mean) / self._scale, np.ones(len(labels))]).astype(np.float32)
        weight, bias = original.weight[0, self.classes], original.bias[0, self.classes]
        head = np.column_stack([weight * self._scale, bias + weight @ self._mean])
        self._level = head.mean(axis=0)  # what the classes share: a softmax ignores it, but an absent class would not
        self.original = head - self._level
        self.penalty = features.shape[1] / _PRIOR_VARIANCE
        self._centre = self.original * (len(self.classes) < original.bias.shape[1])

    def fit(self, rows: Ints, *, offset: Floats | None = None, anchor: Floats | None = None) -> Floats:
        """Minimise sum_i -log softmax(head x_i + offset_i)[y_i] + penalty / 2 * |head - anchor|^2, over `rows`.

        `offset` is (n, classes). The bias is all but free of the penalty.
        """
        mine = rows[self._team.rank :: self._team.size]
        inputs, truth = self.inputs[mine], (np.arange(len(mine)), self.labels[mine])
        centre = self._centre if anchor is None else anchor
        stiffness = np.append(np.full(inputs.shape[1] - 1, self.penalty), 1e-3)

        def objective(flat: Floats) -> tuple[float, Floats]:
            head = flat.reshape(centre.shape)
            logits = (inputs @ head.T.astype(np.float32)).astype(np.float64)
            logs = log_softmax(logits if offset is None else logits + offset[mine], axis=1)
            residual = np.exp(logs)
            residual[truth] -= 1
            sums = self._team.total(np.append(residual.T.astype(np.float32) @ inputs, -logs[truth].sum()))
            pull = stiffness * (head - centre)
            return (sums[-1] + (pull * (head - centre)).sum() / 2) / len(rows), (sums[:-1] + pull.ravel()) / len(rows)

        found = minimize(
            objective, centre.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "ftol": 1e-7}
        )
        return np.asarray(found.x).reshape(centre.shape)

    def heads(self, head: Floats) -> Heads:
        """A fitted head over the classifier's own features and all of its classes."""
        weight, bias = self._original.weight[0].copy(), self._original.bias[0].copy()
        scaled = (head + self._level)[:, :-1] / self._scale
        weight[self.classes], bias[self.classes] = scaled, (head + self._level)[:, -1] - scaled @ self._mean
        return Heads.single(weight, bias)
