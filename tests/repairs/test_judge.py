from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import sem

from ladder_ray.repairs.judge import Burden, Candidate, Guard, Judge, choose

PLAIN = Judge(np.zeros(400, int), None, np.ones(400))
HALF_RIGHT = np.repeat([1.0, -1.0], 200)


def changed(fixed, broken):
    margins = HALF_RIGHT.copy()
    margins[200 : 200 + fixed] = 1
    margins[:broken] = -1
    return margins


def test_a_gain_has_the_paired_standard_error_and_a_patient_counts_once():
    new = changed(30, 10)
    differences = (new - HALF_RIGHT) / 2
    assert PLAIN.gain(new, HALF_RIGHT) == pytest.approx((0.05, sem(differences, ddof=0)))
    in_pairs = replace(PLAIN, groups=np.arange(400) // 2)
    assert in_pairs.gain(new, HALF_RIGHT) == pytest.approx((0.05, sem(differences[::2], ddof=0)))


@pytest.mark.parametrize(
    ("fixed", "broken", "accepted"),
    [
        (30, 10, {"nothing", "not worse", "ahead or surer", "ahead", "better"}),  # 3.2 standard errors
        (29, 11, {"nothing", "not worse", "ahead or surer", "ahead"}),  # 2.9
        (0, 0, {"nothing", "not worse"}),
        (14, 26, {"nothing", "not worse"}),  # -1.9
        (13, 27, {"nothing"}),
    ],
)
def test_each_burden_has_its_bar(fixed, broken, accepted):
    for burden in get_args(Burden):
        choice = choose(HALF_RIGHT, [Candidate("new", changed(fixed, broken), burden)], PLAIN)
        assert choice.method == ("new" if burden in accepted else "none")
        assert ("repair.allow_worse" in choice.refusal) == (burden not in accepted)
        assert choice.accuracies == pytest.approx({"none": 0.5, "new": 0.5 + (fixed - broken) / 400})


def test_a_shortcuts_repair_may_be_only_surer_but_a_change_of_temperature_is_not():
    old = np.random.default_rng(0).normal(2, 2, 400)
    less_wrong = np.where(old < 0, old / 10, old)
    for new, burden, method in (
        (less_wrong, "ahead or surer", "new"),
        (less_wrong, "ahead", "none"),
        (old / 3, "ahead or surer", "none"),
        (old * 3, "ahead or surer", "none"),
    ):
        assert choose(old, [Candidate("new", new, burden)], PLAIN).method == method


def test_a_candidate_is_held_to_the_best_so_far():
    candidates = [Candidate("first", changed(100, 0), "better"), Candidate("second", changed(50, 0), "not worse")]
    choice = choose(HALF_RIGHT, candidates, PLAIN)
    assert (choice.method, list(choice.objections), choice.refusal) == ("first", ["second"], "")


def test_a_guard_stops_only_a_candidate_that_must_be_better():
    judge = replace(PLAIN, guards=(Guard(np.arange(400) >= 390, 0, "gained nothing on the last ten"),))
    stopped = choose(HALF_RIGHT, [Candidate("new", changed(190, 0), "better")], judge)
    assert (stopped.method, stopped.objections) == ("none", {"new": "gained nothing on the last ten"})
    assert choose(HALF_RIGHT, [Candidate("new", changed(191, 0), "better")], judge).method == "new"
    assert choose(HALF_RIGHT, [Candidate("new", changed(190, 0), "not worse")], judge).method == "new"


@given(st.data(), st.integers(1, 8), st.lists(st.sampled_from(get_args(Burden)), max_size=3), st.booleans())
def test_there_is_always_a_choice_however_few_or_alike_the_images(data, count, burdens, may_move_threshold):
    margins = arrays(float, count, elements=st.sampled_from([-1.0, 0.0, 2.0]))
    codes = arrays(int, count, elements=st.integers(0, 1))
    guard = Guard(data.draw(arrays(bool, count)), 0, "gained nothing")
    judge = Judge(data.draw(codes), data.draw(st.none() | codes), np.ones(count), (guard,), may_move_threshold)
    candidates = [Candidate(f"method {place}", data.draw(margins), burden) for place, burden in enumerate(burdens)]
    choice = choose(data.draw(margins), candidates, judge)
    accepted = [candidate.method for candidate in candidates if candidate.method not in choice.objections]
    assert choice.method == ["none", *accepted][-1]
    assert all(0 <= accuracy <= 1 for accuracy in choice.accuracies.values())


# A backbone that was trained on edited images is judged on real ones, and on an edited copy of each.
LABELS = np.tile(np.arange(200) % 10 == 0, 2).astype(int)  # one class is rare
REAL = np.arange(400) < 200
EXCEPTIONS = np.arange(400) < 20
ORIGINAL = REAL & ~EXCEPTIONS
NO_LOSS, LOW_COST = Guard(EXCEPTIONS, -1e-9, "lost on the exceptions"), Guard(REAL, -0.15, "cost too much")
BALANCED = Judge(LABELS, np.tile(np.arange(200), 2), 1 / np.bincount(LABELS)[LABELS])


def right_on(share):
    return np.arange(400) // 10 % 20 >= 20 * (1 - share)


def prefers(new, rival, original, *guards):
    """Each model is given as the images that it has right."""
    candidates = [Candidate("head", rival - 0.5, "nothing"), Candidate("backbone", new - 0.5, "better")]
    return choose(original - 0.5, candidates, replace(BALANCED, guards=guards)).method == "backbone"


def test_a_model_that_gives_up_the_rare_class_does_not_win():
    assert BALANCED.accuracy(0.5 - LABELS) == pytest.approx(0.5)
    assert not prefers(LABELS == 0, right_on(0.7), ORIGINAL, NO_LOSS)
    assert prefers(right_on(0.95), right_on(0.7), ORIGINAL, NO_LOSS)


def test_a_large_cost_on_real_images_is_paid_only_where_no_guard_bounds_it():
    assert prefers(right_on(0.7), ORIGINAL, ORIGINAL, NO_LOSS)
    assert not prefers(right_on(0.7), ORIGINAL, ORIGINAL, NO_LOSS, LOW_COST)


def test_the_real_exceptions_must_not_lose():
    with_one_exception = ORIGINAL | (np.arange(400) == 1)
    assert prefers(~EXCEPTIONS, ORIGINAL, ORIGINAL, NO_LOSS)
    assert not prefers(~EXCEPTIONS, with_one_exception, with_one_exception, NO_LOSS)


def test_a_loss_that_the_weights_leave_in_doubt_counts_if_it_is_plain_without_them():
    weights = np.ones(400)
    weights[[0, 200]] = 500
    judge, ruined = replace(PLAIN, weights=weights), changed(1, 150)
    assert -1 < judge.gain(ruined, HALF_RIGHT).standard_errors < 0
    assert choose(HALF_RIGHT, [Candidate("new", ruined, "not worse")], judge).method == "none"
    ruined[0] = 1  # one lucky image does not pay for such a loss
    assert 0 < judge.gain(ruined, HALF_RIGHT).standard_errors < 1
    assert choose(HALF_RIGHT, [Candidate("new", ruined, "not worse")], judge).method == "none"
    mended = np.flatnonzero(HALF_RIGHT < 0)[:5]
    ruined[mended], weights[mended] = 1, 500
    assert choose(HALF_RIGHT, [Candidate("new", ruined, "not worse")], judge).method == "new"


def test_a_shortcuts_repair_is_ahead_if_a_rare_class_gains_far_more_than_a_common_one_loses():
    labels = (np.arange(2000) < 100).astype(int)
    old = np.where(np.arange(2000) < 40, -1.0, 1.0)
    new = np.where((np.arange(2000) < 15) | (np.arange(2000) >= 1970), -1.0, 1.0)
    judge = Judge(labels, None, np.ones(2000))
    assert judge.gain(new, old).value < 0
    methods = {burden: choose(old, [Candidate("new", new, burden)], judge).method for burden in ("ahead", "better")}
    assert methods == {"ahead": "new", "better": "none"}
    costly = np.where(np.arange(2000) >= 1700, -1.0, 1.0)
    assert {choose(old, [Candidate("new", costly, burden)], judge).method for burden in ("ahead", "not worse")} == {
        "none"
    }
