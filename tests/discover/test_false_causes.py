"""The family-wise error rate of whole searches, in designs where a naive test would exceed it.

In every world, the margins owe nothing to any attribute once the class is known. So any cause is a false one.
"""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import FACETS, VOCABULARY, WORDS, Axes, search, subgroups_of, words_of
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from ladder_ray.auditing.tasks import shared_rate
from ladder_ray.core.arrays import unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import Heads
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.settings import Settings
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.sampling import enriched_sample, sampling_weights
from ladder_ray.discover.val import Val

RUNS = 100
ALLOWED = binom.ppf(0.95, RUNS, 0.05)  # 9 runs, which a true rate of 5% exceeds with a chance of 3%
SHOWN = [WORDS.index(word) for word in FACETS[1]]  # each image shows one of these
PHRASES = [hypothesis for hypothesis in VOCABULARY if hypothesis.phrase in FACETS[1]]
SITES = np.array(["a", "b", "c"], object)
SETTINGS = Settings()


def images_of(rng, labels, patients=None, *, between_classes=0.5):
    """Each class has its own usual attributes, and a patient's images share theirs. There are no margins yet."""
    units = np.arange(len(labels)) if patients is None else patients

    def drawn(width):
        of_classes = rng.normal(size=(labels.max() + 1, width))
        of_units = rng.normal(size=(units.max() + 1, width))
        return between_classes * of_classes[labels] + of_units[units]

    def noisy(values):
        return values + 0.15 * rng.normal(size=values.shape)

    shown = np.eye(len(SHOWN))[drawn(len(SHOWN)).argmax(axis=1)]
    embeddings = np.zeros((len(labels), len(WORDS)), np.float32)
    embeddings[:, WORDS.index("photo")] = 1
    embeddings[:, SHOWN] = noisy(shown)
    examples = examples_of(
        labels,
        np.zeros(len(labels)),
        features=noisy(3 * shown),
        groups=patients,
        properties=by_name(noisy(drawn(MEASURES))),
        columns={"site": SITES[drawn(len(SITES)).argmax(axis=1)]},
    )
    return Sample(examples, unit(embeddings), np.ones(len(labels)))


def classified(rng, images, labels, *, mean_margins=(0.3, 1.7)):
    """Give them margins, which the last features hold. Classes differ in difficulty, and so do any patients."""
    patients, classes = images.examples.groups, labels.max() + 1
    noise = rng.normal(size=len(labels))
    if patients is not None:
        noise = 0.6 * noise + 0.8 * rng.normal(size=patients.max() + 1)[patients]
    margins = rng.uniform(*mean_margins, classes)[labels] + noise
    features = np.hstack([images.examples.observed.features, np.eye(classes)[labels] * margins[:, None]])
    observed = replace(images.examples.observed, features=features)
    examples = replace(examples_of(labels, margins, groups=patients), observed=observed)
    return replace(images, examples=examples)


def has_a_cause(rng, examples, sample, settings=SETTINGS, *, with_subgroups=True):
    """Search the column, the measures and the subgroups of the examples, and the phrases on any sample."""
    count, width = examples.labels.max() + 1, examples.observed.features.shape[1]
    classes = [f"class{label}" for label in range(count)]
    words = sample and words_of(sample, PhraseBank(classes, Axes(), PHRASES))
    val = Val(ArrayClasses(examples), classes, settings, words)
    head = Heads.single(np.eye(width)[-count:], np.zeros(count))
    return bool(search(val, rng, subgroups_of(val, head) if with_subgroups else ()).causes)


def enriched(rng, *, with_subgroups=False):
    """Subgroups make no use of the sample. On these images they exceed their rate, which the last test records."""
    labels = np.arange(600) % 2
    images = classified(rng, images_of(rng, labels), labels)
    margins = images.examples.margins
    rows = enriched_sample(labels, margins, 160)
    weights = sampling_weights(labels, margins, np.isin(np.arange(600), rows))
    sample = replace(images, weights=weights).take(rows)
    return has_a_cause(rng, images.examples, sample, with_subgroups=with_subgroups)


def many_classes(rng):
    """Ten are large enough to be searched alone, and twenty are not. They differ enough to mislead a pooled test."""
    labels = np.repeat(np.arange(30), [40] * 2 + [22] * 8 + [10] * 20)
    images = classified(rng, images_of(rng, labels, between_classes=1.5), labels, mean_margins=(-0.5, 2.5))
    return has_a_cause(rng, images.examples, images)


def several_outputs(rng, outputs=5):
    """One set of images has a label for each output, and there is no encoder."""
    images = images_of(rng, np.zeros(120, int))
    settings = shared_rate(SETTINGS, outputs)
    tasks = (classified(rng, images, rng.permutation(120) % 2) for _ in range(outputs))
    return any(has_a_cause(rng, task.examples, None, settings) for task in tasks)


def unequal_patients(rng, *, with_groups=True):
    """Most have one image or two, and a few have dozens."""
    patients = np.repeat(np.arange(80), np.minimum(rng.zipf(1.8, 80), 50))
    labels = patients % 2
    images = classified(rng, images_of(rng, labels, patients), labels)
    if not with_groups:
        images = replace(images, examples=replace(images.examples, groups=None))
    return has_a_cause(rng, images.examples, images)


def runs_with_a_cause(design, runs, **options):
    with threadpool_limits(1):  # the matrices are small
        count = sum(design(np.random.default_rng(seed), **options) for seed in range(runs))
    print(f"{design.__name__}: {count} of {runs} runs")
    return count


@pytest.mark.slow
@pytest.mark.parametrize("design", [enriched, many_classes, several_outputs, unequal_patients])
def test_at_most_one_run_in_twenty_reports_a_false_cause(design):
    assert runs_with_a_cause(design, RUNS) <= ALLOWED


@pytest.mark.slow
def test_with_the_patients_withheld_the_first_few_runs_already_exceed_the_allowance():
    assert runs_with_a_cause(unequal_patients, 15, with_groups=False) > ALLOWED


@pytest.mark.slow
def test_subgroups_keep_to_the_rate_where_a_large_class_is_ten_harmless_clusters():
    assert runs_with_a_cause(enriched, RUNS, with_subgroups=True) <= ALLOWED
