import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.flags import KnownSlice
from ladder_ray.core.scorers import Linear

CATS = KnownSlice("s1", "white cats", 0, Linear(weights=np.ones(1)), (0, 1))


@given(st.integers(0, 1000))
def test_an_even_chance_is_always_in_doubt_and_what_is_added_holds_a_tenth_errors(seed):
    rng = np.random.default_rng(seed)
    chances, errors = rng.beta(0.3, 0.3, 200), rng.random(200) < rng.uniform(0, 0.3)
    in_doubt = CATS.calibrated(chances, errors).in_doubt(chances)
    assert in_doubt[(chances >= 0.1) & (chances <= 0.9)].all()
    for added in (in_doubt & (chances < 0.1), in_doubt & (chances > 0.9)):
        assert errors[added].sum() >= 0.1 * added.sum()


def test_a_model_that_is_wrong_at_99_percent_is_flagged_there_and_not_beyond():
    chances = np.repeat([0.0001, 0.01, 0.9999], [500, 20, 50])
    known = CATS.calibrated(chances, chances == 0.01)
    assert known.doubtful == pytest.approx((0.00505, 0.9))
