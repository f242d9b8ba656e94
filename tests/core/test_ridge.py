import numpy as np
import pytest
from sklearn.linear_model import Ridge

from ladder_ray.core.arrays import centre_within
from ladder_ray.core.ridge import ChunkedRidge


@pytest.mark.parametrize("count", [200, 5000], ids=["one chunk", "two chunks"])
def test_left_out_predictions_are_those_of_a_ridge_regression_without_the_image(count):
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    features = rng.normal(size=(count, 40)) + 2 * labels[:, None]
    targets = features[:, 0] + rng.normal(size=count)
    x, y = centre_within(features, labels), centre_within(targets, labels)
    ridge = Ridge((x**2).sum() / 40, fit_intercept=False)
    means, whole, found = features - x, ridge.fit(x, y).coef_, ChunkedRidge(features, labels).fit(targets)[1]
    for row in (0, 7, count - 1):
        without = ridge.fit(np.delete(x, row, 0), np.delete(y, row)).coef_
        assert found[row] == pytest.approx(x[row] @ without + means[row] @ whole)
