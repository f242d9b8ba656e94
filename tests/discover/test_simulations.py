"""How often whole audits of a planted world find a cause: where there is none, and where there is one."""

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import CLASSES, audit, names, search, subgroups_of, world
from threadpoolctl import threadpool_limits

from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import Settings
from ladder_ray.discover.val import Val


def rate(run, runs):
    with threadpool_limits(1):  # the matrices are small
        found = np.mean([bool(run(np.random.default_rng(seed))) for seed in range(runs)])
    print(f"{found:.1%} of {runs} runs")
    return found


def no_cause(_):
    """A fifth of the images are wrong, whatever they show."""
    return 1.2


@pytest.mark.slow
@pytest.mark.parametrize("patients", [False, True])
def test_with_nothing_to_find_few_audits_report_a_cause(patients):
    assert rate(lambda rng: audit(world(rng, no_cause, size=400, patients=patients)).causes, 200) <= 0.05


def test_counting_a_patients_images_as_independent_would_raise_false_alarms():
    def run(rng):
        sample = world(rng, no_cause, size=400, patients=True)
        examples = Examples(**vars(sample.examples) | {"groups": None})
        return audit(type(sample)(examples, sample.embeddings, sample.weights), encoder=False).causes

    assert rate(run, 10) > 0.3


@pytest.mark.slow
def test_the_low_margin_end_of_one_gaussian_is_no_cause():
    def run(rng):
        labels, mixing = np.arange(1000) % 2, rng.normal(size=(16, 16)) * np.linspace(1, 0.2, 16)[:, None]
        white = rng.normal(size=(1000, 16)) + np.outer(labels - 0.5, 2.5 * np.eye(16)[0])
        weight, features = np.linalg.inv(mixing)[:, 0], white @ mixing  # the best head there is
        head = Heads.single(np.stack([-weight, weight]), np.zeros(2))
        examples = examples_of(labels, head.margins_and_errors(features, labels)[0], features=features)
        val = Val(ArrayClasses(examples), CLASSES, Settings())
        subgroups = subgroups_of(val, head)
        assert any(subgroup.label == 0 for subgroup in subgroups)
        return search(val, rng, subgroups).causes

    assert rate(run, 200) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("size", "least"), [(200, 0.6), (400, 0.9)])
def test_a_slice_at_18_percent_errors_against_2_is_found_and_named(size, least):
    def run(rng):
        sample = world(rng, lambda scene: 1.14 * (scene.labels != scene.place), size=size)
        return any(name.endswith(("images in sea", "images in forest")) for name in names(audit(sample))[:1])

    assert rate(run, 100) >= least
