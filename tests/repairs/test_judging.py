import numpy as np

from ladder_ray.repairs.backbone.judging import EditedJudge

LABELS = np.tile(np.arange(200) % 10 == 0, 2).astype(int)  # a rare class, and then a copy of each image
REAL = np.arange(400) < 200
JUDGE = EditedJudge(LABELS, np.tile(np.arange(200), 2), REAL, ~REAL | (np.arange(400) < 20))
ORIGINAL = ~JUDGE.breaking


def right_on(share):
    return np.arange(400) // 10 % 20 >= 20 * (1 - share)


def test_a_model_that_gives_up_the_rare_class_does_not_win():
    assert JUDGE.accuracy(LABELS == 0) == 0.5
    assert not JUDGE.prefers(LABELS == 0, right_on(0.7), ORIGINAL, at_any_cost=True)
    assert JUDGE.prefers(right_on(0.95), right_on(0.7), ORIGINAL, at_any_cost=True)


def test_a_large_cost_on_real_images_is_paid_only_for_what_cannot_be_the_class_itself():
    new = right_on(0.7)
    assert [JUDGE.prefers(new, ORIGINAL, ORIGINAL, at_any_cost=one) for one in (True, False)] == [True, False]


def test_the_real_exceptions_must_not_lose():
    new, original = ~(REAL & JUDGE.breaking), ORIGINAL | (np.arange(400) == 1)
    assert not JUDGE.prefers(new, original, original, at_any_cost=True)
