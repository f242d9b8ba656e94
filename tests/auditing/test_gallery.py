import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.auditing.results.gallery import evenly_spaced


@given(st.lists(st.booleans(), max_size=60))
def test_a_row_of_pictures_shows_the_errors_in_their_share(flags):
    wrong = np.array(flags, bool)
    shown = evenly_spaced(wrong, 8)
    assert shown.tolist() == sorted(set(shown))
    assert len(shown) == min(8, len(wrong))
    assert 0 <= wrong[shown].sum() - len(shown) * wrong.sum() / max(len(wrong), 1) < 1
