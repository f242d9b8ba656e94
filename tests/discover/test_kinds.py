"""Kinds, clusters and casts, in a world where each word is an axis of the embedding."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from PIL import Image
from planted import CLASSES, FACETS, VOCABULARY, WORDS, Axes, audit, names, search, words_of, world
from scipy.stats import binom

from ladder_ray.core.arrays import unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.properties import MEASURES, by_name, measure
from ladder_ray.core.scorers import Linear
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.merge import merged
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.sampling import enriched_sample, sampling_weights, thinned
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources import casts
from ladder_ray.discover.sources.clusters import two_kinds_in
from ladder_ray.discover.sources.kinds import propose_kinds
from ladder_ray.discover.val import Val

NOUNS = (*FACETS[1], *FACETS[2], *FACETS[3], *FACETS[4], *FACETS[5], "gull")
SIZE = 1000


def with_kinds(rng, harm, *, blind=False, twins=False):
    """Each class has five kinds. The encoder sees 60 images of each, and the margin is one of the features.

    With `twins`, the fourth kind is as weak as the third, and only the features tell them apart.
    """
    labels, kinds = np.arange(SIZE) % 2, rng.integers(5, size=SIZE)
    kinds += 5 * labels
    own, shown = np.eye(10)[kinds], np.eye(10)[kinds - (twins & (kinds == 3))]
    margins = 1.5 + rng.normal(size=SIZE) - harm * shown[:, 2]
    content = np.zeros((SIZE, len(WORDS)))
    content[:, [WORDS.index(word) for word in ("photo", *CLASSES, *FACETS[1])]] = np.c_[
        np.ones(SIZE), np.eye(2)[labels], shown
    ]
    embeddings = unit((0 if blind else content) + 0.1 * rng.normal(size=content.shape)).astype(np.float32)
    features = np.c_[3 * own + rng.normal(size=shown.shape), 2 * margins, rng.normal(size=(SIZE, 20))]
    examples = examples_of(labels, margins, features=features, properties=by_name(np.zeros((SIZE, MEASURES))))
    rows = enriched_sample(labels, margins, 120)
    sample = Sample(examples, embeddings, sampling_weights(labels, margins, np.isin(np.arange(SIZE), rows))).take(rows)
    words = words_of(sample, PhraseBank(CLASSES, Axes(), (), nouns=NOUNS))
    val = Val(ArrayClasses(examples), CLASSES, Settings(), replace(words, fitter=None))
    apart = [Linear(weights=np.eye(features.shape[1], dtype=np.float32)[at], bias=-2) for at in (2, 3)]
    proposed = [Slice(Attribute("kinds", scorer.key, scorer), 0) for scorer in apart] if twins else propose_kinds(val)
    return search(val, rng, proposed), examples, shown[:, 2] > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_kind_is_found_in_all_of_val_and_named_by_its_noun(seed):
    found, examples, true = with_kinds(np.random.default_rng(seed), 1.5)
    assert names(found)[0] == f"gull images showing {FACETS[1][2]}"
    assert true[found.causes[0].holds(examples)].mean() > 0.6


def test_two_kinds_that_earn_one_name_are_one_cause():
    found = with_kinds(np.random.default_rng(0), 3, twins=True)[0]
    assert names(found) == [f"gull images showing {FACETS[1][2]}"]
    assert len(found.causes[0].findings) == 2


@pytest.mark.parametrize(("label", "count"), [(0, 1), (1, 2)])
def test_a_kind_joins_another_sources_cause_that_has_its_name_in_its_class(label, count):
    found, examples, _ = with_kinds(np.random.default_rng(0), 1.5)
    kind = found.causes[0]
    elsewhere = Linear(weights=np.eye(examples.observed.features.shape[1], dtype=np.float32)[-1], bias=-1)
    said = {"attribute": Attribute("clusters", "other", elsewhere, kind.attribute.clause), "label": label}
    cluster = replace(kind, findings=(replace(kind.weak[0], **said),), opposed=True, **said)
    memberships = Memberships.of([*kind.findings, *cluster.findings], ArrayClasses(examples))
    assert len(merged([kind, cluster], memberships, examples)) == count


def test_a_blind_encoder_names_no_kind():
    assert names(with_kinds(np.random.default_rng(0), 1.5, blind=True)[0]) == []


def test_kinds_that_do_no_harm_are_no_causes_though_their_scorers_can_read_the_margin():
    false = sum(bool(with_kinds(np.random.default_rng(seed), 0)[0].causes) for seed in range(100))
    assert false <= binom.ppf(0.99, 100, 0.01)


def test_two_kinds_of_image_are_found_and_one_cloud_is_not():
    rng = np.random.default_rng(0)
    strata, side, cloud = np.arange(800) % 2, rng.random(800) < 0.3, rng.normal(size=(800, 40)) * np.linspace(2, 1, 40)
    assert list(two_kinds_in(cloud, strata)) == []
    chances = next(two_kinds_in(cloud + 2 * side[:, None], strata))
    assert abs(np.corrcoef(chances, side)[0, 1]) > 0.97


def test_a_cluster_that_pulls_two_classes_apart_is_found_where_the_encoder_reads_nothing():
    rng = np.random.default_rng(0)
    sample = world(rng, lambda scene: 2 * (scene.labels != scene.place), usual=0.7, blind=True)
    view = sample.examples.observed.features[:, 3] > 0.5
    looks = rng.normal(size=(len(view), 30)) + 2 * view[:, None]
    words = replace(words_of(sample, PhraseBank(CLASSES, Axes(), ())), looks=lambda: [looks], can_read=False)
    (cause,) = search(Val(ArrayClasses(sample.examples), CLASSES, Settings(), words), rng).causes
    assert (cause.attribute.source, cause.attribute.clause, cause.opposed) == ("clusters", "", True)
    assert {finding.label for finding in cause.weak} == {0, 1}
    assert abs(np.corrcoef(cause.attribute.scorer.holds(sample.examples.observed), view)[0, 1]) > 0.95


def test_a_cluster_that_does_no_harm_is_no_cause():
    assert names(audit(world(np.random.default_rng(0), lambda scene: 0, usual=0.6))) == []


@pytest.fixture(scope="module")
def scene():
    sample = world(np.random.default_rng(0), lambda scene: 0)
    readings = Readings.of(VOCABULARY, sample, Axes())
    return readings, dict(zip(WORDS, (sample.embeddings > 0.11).T, strict=True))


def test_a_name_may_be_two_things(scene):
    readings, shows = scene
    first, second = FACETS[3][:2]
    assert readings.describe(shows[first], 0.05).clause == f"in {first}"
    pair = readings.describe(shows[first] | shows[second], 0.05).clause
    assert pair in (f"in {first} or {second}", f"in {second} or {first}")


def test_words_that_fit_only_a_part_are_a_guess_and_no_name(scene):
    readings, shows = scene
    word = FACETS[3][0]
    members = shows[word] | (np.random.default_rng(0).random(len(shows[word])) < 0.15)
    assert readings.describe(members, 0.05) is None
    assert max(readings.guesses(members), key=lambda name: name.merit).description.clause == f"in {word}"
    # For a kind, which began as a word, they are enough.
    assert [name.description.clause for name in readings.names(members, 0.05, THRESHOLDS.min_fit)] == [f"in {word}"]


def test_thinning_undoes_the_enrichment():
    rng = np.random.default_rng(0)
    labels, margins = np.arange(20_000) % 2, rng.normal(size=20_000)
    rows = enriched_sample(labels, margins, 4000)
    weights = sampling_weights(labels, margins, np.isin(np.arange(20_000), rows))[rows]
    assert margins[rows].mean() < -0.7
    assert margins[rows[thinned(labels[rows], weights, rng)]].mean() == pytest.approx(0, abs=0.07)


def test_each_of_four_sites_casts_is_named_by_its_hue():
    rng, labels = np.random.default_rng(0), np.arange(1200) % 4
    sites = np.where(rng.random(1200) < 0.85, labels, rng.integers(4, size=1200))
    gains = np.array([(1.2, 1, 0.8), (0.8, 1, 1.3), (0.85, 1.2, 0.85), (1.2, 0.8, 1.1)])[sites]
    pixels = rng.normal(130, 8, (1200, 1, 1, 3)) * gains[:, None, None] * np.ones((8, 8, 1))
    measures = by_name(np.stack([measure(Image.fromarray(image.astype(np.uint8))) for image in pixels]))
    margins = 2 + rng.normal(size=1200) - 2.5 * (sites != labels)
    examples = examples_of(labels, margins, features=rng.normal(size=(1200, 4)), properties=measures)
    val = Val(ArrayClasses(examples), "abcd", Settings())
    assert [cast.attribute.clause for cast in casts.propose(val)] == [
        f"with {hue} cast" for hue in ("an orange", "a blue", "a green", "a pink")
    ]
    told = {cause.tells.label for cause in search(val, rng).causes if cause.tells and "cast" in cause.attribute.clause}
    assert len(told) >= 3  # the last is implied by the others
