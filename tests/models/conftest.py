import numpy as np
import pytest
import torch
from classifiers import bundled_features


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def agree(tmp_path):
    def check(classifier, expected, atol=1e-3):
        np.testing.assert_allclose(classifier.head.logits(bundled_features(classifier, tmp_path)), expected, atol=atol)

    return check
