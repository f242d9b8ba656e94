import numpy as np
from scipy.special import log_softmax

from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.share import Share
from ladder_ray.repairs.heads.regression import Regression


class Counting(SingleProcess):
    sums = 0

    def all_reduce(self, values):
        self.sums += 1
        return values


def test_a_large_fit_stops_sooner_and_predicts_as_well(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(20, size=8000)
    features = (rng.normal(size=(8000, 40)) + 0.5 * rng.normal(size=(20, 40))[labels]) * np.geomspace(3, 0.1, 40)
    inputs, rows = np.c_[features - features.mean(axis=0), np.ones(8000)].astype(np.float32), np.arange(4000)

    def fitted():
        head = Regression(inputs, labels, Share(group := Counting())).fit(rows, None, 8, np.zeros((20, 41)), None)
        return group.sums, -log_softmax(inputs[4000:] @ head.T, axis=1)[rows, labels[4000:]].mean()

    steps, loss = fitted()
    monkeypatch.setattr("ladder_ray.repairs.heads.regression._MAX_WORK", 250 * 4000 * 20 * 41)
    fewer, near = fitted()
    assert fewer < 0.7 * steps
    assert abs(near - loss) < 0.005
