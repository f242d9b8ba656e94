import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.linear_model import Ridge

from ladder_ray.core.arrays import centre_within
from ladder_ray.core.ridge import leave_one_out
from ladder_ray.discover.projection import fit_projection


@pytest.fixture(params=[30, 200], ids=["tall", "wide"])
def fitted(request):
    rng = np.random.default_rng(0)
    labels, features = np.arange(120) % 2, rng.normal(size=(120, request.param))
    embeddings = features @ rng.normal(size=(request.param, 5)) + 4 * rng.normal(size=(120, 5))
    projection = fit_projection(features, embeddings, labels)
    x, y = centre_within(features, labels), centre_within(embeddings, labels)
    size = np.linalg.norm(projection.weight)
    penalty = brentq(lambda alpha: np.linalg.norm(Ridge(alpha).fit(x, y).coef_) - size, 1e-3, 1e5)
    return projection, x, y, labels, Ridge(penalty, fit_intercept=False)


def test_the_projection_is_a_ridge_regression(fitted):
    projection, x, y, _, ridge = fitted
    np.testing.assert_allclose(projection.weight, ridge.fit(x, y).coef_.T, atol=1e-4)


def test_left_out_scores_are_those_of_refits(fitted):
    projection, x, y, labels, ridge = fitted
    refitted = [ridge.fit(np.delete(x, at, 0), np.delete(y[:, 0], at)).predict(x[[at]])[0] for at in range(len(x))]
    predicted = x @ projection.fold(np.eye(5)[0])
    scores = leave_one_out(predicted, centre_within(y[:, 0] - predicted, labels), projection.leverage)
    np.testing.assert_allclose(scores, refitted, atol=1e-3)


def test_an_attribute_is_not_predicted_from_the_class_that_it_goes_with():
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    attribute = labels ^ (rng.random(1000) < 0.1)
    features = np.column_stack([labels, attribute + 0.3 * rng.normal(size=1000)])
    weight = fit_projection(features, attribute[:, None] * 1.0, labels).weight[:, 0]
    assert abs(weight[0]) < 1e-6 < 0.3 < weight[1]
