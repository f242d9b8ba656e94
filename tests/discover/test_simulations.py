"""Error rates over seeded runs: of confirmation alone, and of proposing followed by confirmation."""

import numpy as np
import pytest
from helpers import ArrayHalf
from planted import CLASSES, candidates_of, discover, half, out_of_place, phrases_of

from ladder_ray.core.settings import ConfirmSettings, DiscoverSettings
from ladder_ray.discover.confirm import Trial, confirm, confirm_error_slices

RUNS, IMAGES, CANDIDATES = 1000, 1000, 20


def confirmed(candidates, errors, groups, rng):
    trials = [Trial(members, errors, 1.0 - 2 * errors, np.zeros(len(errors), int), groups) for members in candidates]
    return [weak for _, weak in confirm_error_slices(trials, ConfirmSettings(), rng)]


def rate(run, runs=RUNS):
    found = np.mean([run(np.random.default_rng(seed)) for seed in range(runs)])
    print(f"{found:.1%} of {runs} runs")
    return found


def by_patient(rng):
    """Four images a patient. Both errors and membership go largely with the patient, but not with each other."""
    groups = np.repeat(np.arange(IMAGES // 4), 4)
    errors = rng.random(IMAGES) < rng.beta(0.1, 0.9, IMAGES // 4)[groups]
    scores = rng.normal(size=(CANDIDATES, IMAGES // 4))[:, groups] + 0.3 * rng.normal(size=(CANDIDATES, IMAGES))
    return scores > rng.uniform(0.5, 1.8, (CANDIDATES, 1)), errors, groups


def test_errors_that_are_independent_of_the_images_confirm_nothing():
    def run(rng):
        candidates = rng.random((CANDIDATES, IMAGES)) < rng.uniform(0.03, 0.3, (CANDIDATES, 1))
        return any(confirmed(candidates, rng.random(IMAGES) < 0.1, None, rng))

    assert rate(run) <= 0.07


@pytest.mark.slow
def test_nor_do_they_with_four_correlated_images_a_patient():
    assert rate(lambda rng: any(confirmed(*by_patient(rng), rng))) <= 0.07


def test_counting_those_images_as_independent_would_raise_false_alarms():
    rngs = map(np.random.default_rng, range(100))
    assert np.mean([any(confirmed(*by_patient(rng)[:2], None, rng)) for rng in rngs]) > 0.2


@pytest.mark.slow
def test_a_real_slice_is_confirmed_among_twenty():
    def run(rng):
        candidates = rng.permuted(np.tile(np.arange(IMAGES) < 50, (CANDIDATES, 1)), axis=1)
        return confirmed(candidates, rng.random(IMAGES) < np.where(candidates[0], 0.4, 0.05), None, rng)[0]

    assert rate(run) >= 0.9


def no_cause(labels, *_):
    """A fifth of the images are wrong, whatever they show."""
    return np.full(len(labels), 1.7)


def confirms_a_proposal(rng, *, held_out):
    first, second = half(rng, no_cause, False), half(rng, no_cause, False)
    candidates, tested = candidates_of(first, phrases_of(), None, DiscoverSettings()), second if held_out else first
    findings = confirm(candidates, ArrayHalf(tested.examples), tested, ConfirmSettings(), rng)
    return any(one.status == "confirmed" for one in findings)


@pytest.mark.slow
def test_what_a_search_of_random_errors_proposes_is_not_confirmed():
    assert rate(lambda rng: confirms_a_proposal(rng, held_out=True)) <= 0.07


def test_it_would_be_if_it_were_tested_on_the_images_that_proposed_it():
    assert rate(lambda rng: confirms_a_proposal(rng, held_out=False), 30) > 0.5


@pytest.mark.slow
def test_a_planted_shortcut_is_proposed_confirmed_and_named_in_both_classes():
    true_names = {"gull images in forest", "gull images not in sea", "wren images in sea", "wren images not in forest"}

    def run(rng):
        leading = discover(out_of_place, seed=rng.integers(2**32))[:2]
        found = {one.candidate.label for one in leading if one.kind == "shortcut" and one.name(CLASSES) in true_names}
        return found == {0, 1}

    assert rate(run, 100) >= 0.9
