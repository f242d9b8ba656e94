import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.scorers import Observed, Rule, memberships


@given(st.integers(0, 1000), st.sets(st.integers(0, 6)))
def test_memberships_are_those_of_each_rule_alone(seed, chosen):
    rng = np.random.default_rng(seed)
    observed, weight, bias = Observed(rng.integers(-2, 3, (30, 3)) * 1.0), rng.integers(-2, 3, (4, 3)), np.zeros(4)
    cells = [Rule("features", 0, weight, bias=bias, cell=cell) for cell in range(4)]
    others = [Rule("features", 1, weight[0]), *(Rule("features", at, -weight, bias=bias, cell=0) for at in (0, -1))]
    rules = [rule for at, rule in enumerate([*cells, *others]) if at in chosen]
    expected = {
        (place, row, rule.score(observed)[row])
        for place, rule in enumerate(rules)
        for row in np.flatnonzero(rule.holds(observed))
    }
    assert set(zip(*memberships(rules, observed), strict=True)) == expected
