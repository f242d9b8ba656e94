"""Decomposition of planted clusters."""

import tracemalloc

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from ladder_ray.core.heads import Heads, margins
from ladder_ray.core.pca import axes_of, principal_axes, principal_components
from ladder_ray.core.scorers import Linear
from ladder_ray.core.settings import SubgroupSettings
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.merge import merged
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources.subgroups.decomposition import ClassSubgroups, decompose, dynamic_svd, find_subgroups
from ladder_ray.discover.sources.subgroups.separated_clusters import separated_clusters

WIDTH = 128


def planted(clusters, classes, seed=0, size=600, noise=0.5):
    """Each image's cluster, its features, and the logits of a random head."""
    rng = np.random.default_rng(seed)
    centres, head = 6 * np.linalg.qr(rng.normal(size=(WIDTH, clusters)))[0].T, rng.normal(size=(classes, WIDTH))
    truth = rng.integers(clusters, size=size)
    features = centres[truth] + rng.normal(size=(size, WIDTH)) * noise
    return truth, features, features @ head.T


def subgroups(features, logits, surrogates=(), **settings):
    labels = np.zeros(len(logits), int)
    examples = examples_of(labels, margins(logits, labels), features=features, surrogates=surrogates)
    decomposition = decompose(examples, logits, None, SubgroupSettings(**settings), 0)
    slices = ClassSubgroups.of(decomposition, examples).slices
    return np.array([part.holds(examples) for part in slices]), decomposition.problem


@pytest.mark.parametrize("noise", [0.5, 1])
@pytest.mark.parametrize("classes", [2, 20, 100])
def test_the_number_of_subgroups_follows_the_number_of_clusters(classes, noise):
    found = []
    for clusters in range(2, 9):
        truth, features, logits = planted(clusters, classes, seed=clusters, noise=noise)
        members, _ = subgroups(features, logits)
        found.append(len(members))
        assert adjusted_rand_score(truth, members.argmax(axis=0)) > 0.7
    print(found)
    assert np.abs(np.array(found) - np.arange(2, 9)).max() <= 1
    assert "they make one subgroup" in subgroups(*planted(1, classes, noise=noise)[1:])[1]


@pytest.mark.parametrize("assignment", ["k-means", "cosine"])
def test_every_image_is_in_one_subgroup_and_a_looser_delta_gives_fewer(assignment):
    _, features, logits = planted(8, 20, noise=1.2)  # too close to be separated clusters
    tight, loose = (subgroups(features, logits, assignment=assignment, delta=delta)[0] for delta in (0.01, 0.6))
    assert (tight.sum(axis=0) == 1).all()
    assert len(loose) < len(tight)


@pytest.mark.parametrize("factors", [0, 12])
def test_a_small_group_far_off_is_a_subgroup_whatever_else_varies_more(factors):
    rng = np.random.default_rng(0)
    inside, features = rng.random(1200) < 0.08, rng.normal(size=(1200, WIDTH))
    features[:, :factors] *= 6
    features[inside, -1] += 12
    examples = examples_of(np.zeros(1200, int), np.where(inside, -1.0, 2.0), features=features)
    first, second = examples.take(np.arange(600)), examples.take(np.arange(600, 1200))
    parts = decompose(first, features[:600] @ rng.normal(size=(WIDTH, 20)), None, SubgroupSettings(), 0)
    assert ClassSubgroups.of(parts, first).slices[0].holds(second).tolist() == inside[600:].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_long_tails_are_no_separated_cluster(seed):
    rng = np.random.default_rng(seed)
    features = rng.exponential(size=(300, 40)) ** 1.5
    x, _ = principal_axes(features - features.mean(axis=0))
    assert not separated_clusters(x, 40, np.arange(300) % 8, 15)


def test_a_surrogate_shows_what_the_classifier_cannot_see_whatever_its_scale():
    truth, seen, logits = planted(4, 20)
    blind = np.random.default_rng(1).normal(size=seen.shape)
    assert len(subgroups(blind, logits)[0]) == 0
    assert adjusted_rand_score(truth, subgroups(blind, logits, (seen / 1000,))[0].argmax(axis=0)) > 0.9


@given(st.integers(0, 1000), st.floats(0.01, 0.9))
def test_the_rank_is_the_least_that_meets_equation_1(seed, delta):
    rng = np.random.default_rng(seed)
    x, signals = rng.normal(size=(40, 9)), rng.normal(size=(40, 6))
    basis, cross = dynamic_svd(x, signals, delta), signals.T @ x

    def error(rank):
        return ((cross - cross @ basis[:rank].T @ basis[:rank]) ** 2).sum() / (cross**2).sum()

    assert error(len(basis)) <= delta < error(len(basis) - 1)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_asking_for_few_directions_gives_the_first_of_them_all(seed, most):
    rng = np.random.default_rng(seed)
    x, signals = rng.normal(size=(80, 60)), rng.normal(size=(80, 50))
    few, every = dynamic_svd(x, signals, 0.7, most), dynamic_svd(x, signals, 0.7)[:most]
    np.testing.assert_allclose(np.abs(few @ every.T), np.eye(len(every)), atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([(30, 50), (50, 30)]), st.integers(1, 30))
def test_principal_components_at_32_bits_are_the_svds_and_leave_out_rounding(seed, shape, rank):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(side, rank)))[0] for side in shape)
    values = np.geomspace(100, 3, rank)
    x = (left * values @ right.T).astype(np.float32)
    components = principal_components(x)
    np.testing.assert_allclose(np.linalg.norm(components, axis=0), values, rtol=1e-3)
    np.testing.assert_allclose(np.abs(axes_of(components, x) @ right), np.eye(rank), atol=0.01)


@pytest.mark.parametrize("offset", [0, 1000])
def test_among_many_classes_the_clusters_are_found_wherever_the_features_lie(offset):
    truth, features, _ = planted(5, 2)
    head = Heads.single(np.random.default_rng(1).normal(size=(300, WIDTH)), np.zeros(300))
    features, labels = (features + offset).astype(np.float32), np.full(600, 250)
    examples = examples_of(labels, head.predict(features, labels).margins, features=features)
    found = find_subgroups(head, None, SubgroupSettings(), 0, examples).slices
    assert adjusted_rand_score(truth, np.argmax([part.holds(examples) for part in found], axis=0)) > 0.95


@pytest.mark.parametrize("wider", [1, 50, 95, 300, 1000, 2500, 5000])
def test_a_column_that_dwarfs_the_others_hides_no_cluster(wider):
    rng = np.random.default_rng(0)
    inside, features = np.arange(400) < 60, rng.normal(size=(400, 64))
    features[inside, 1] += 12
    features[:, 0] *= wider
    features = (features @ np.linalg.qr(rng.normal(size=(64, 64)))[0]).astype(np.float32)
    members, _ = subgroups(features, features @ rng.normal(size=(64, 20)))
    assert (members == inside).all(axis=1).any()


def test_a_small_class_and_constant_features_are_stated():
    _, features, logits = planted(3, 20)
    assert "Too few images" in subgroups(features[:29], logits[:29])[1]
    members, problem = subgroups(np.full((100, 8), 0.1, np.float32), np.ones((100, 2)))
    assert (len(members), "constant" in problem) == (0, True)


def findings_of(examples, logits):
    candidates = ClassSubgroups.of(decompose(examples, logits, None, SubgroupSettings(), 0), examples).slices
    memberships = Memberships.of(candidates, ArrayClasses(examples))
    return memberships.confirm(candidates, 0.01, 0.05, np.random.default_rng(0))


def test_only_the_weak_cluster_is_confirmed_and_the_others_are_listed():
    truth, features, logits = planted(5, 20)
    noise = np.random.default_rng(0).normal(size=600)
    examples = examples_of(np.zeros(600, int), 2 + noise - 2 * (truth == 3), features=features)
    weak, *rest = findings_of(examples, logits)
    assert (weak.status, weak.name(["cat"])) == ("confirmed", "cat images in unnamed subgroup 1")
    np.testing.assert_array_equal(weak.holds(examples), truth == 3)
    assert [one.status for one in rest] == ["rejected"] * 4


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_cluster_that_nearly_always_fails_is_confirmed(share):
    rng = np.random.default_rng(0)
    inside, features = rng.random(600) < share, rng.normal(size=(600, 20))
    features[:, :2] += np.where(inside[:, None], [-2, 9], [2, 0])
    examples = examples_of(np.zeros(600, int), features[:, 0], features=features)
    weak = findings_of(examples, features[:, :1] * [1, -1])[0]
    assert weak.status == "confirmed"
    assert (weak.holds(examples) == inside).mean() > 0.99


def test_the_low_margin_end_of_a_curved_class_is_not():
    """As in a network that was fine-tuned whole, where each class has features of its own that ReLU cuts off at 0."""
    rng = np.random.default_rng(0)
    margins = 2 + 2 * rng.normal(size=600)
    features = np.maximum(np.outer(margins, np.linspace(-1, 1, 20)), 0) + 0.1 * rng.normal(size=(600, 20))
    weak, *rest = findings_of(examples_of(np.zeros(600, int), margins, features=features), np.outer(margins, [1, 0]))
    assert weak.inside.value < weak.outside.value - 0.2
    assert {one.status for one in (weak, *rest)} == {"rejected"}


def test_alike_subgroups_of_several_classes_become_one_cause_with_no_copy_of_the_features():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(3), 2000)
    features = rng.standard_normal((len(labels), 512), np.float32)
    features[:, 2] += 40 * labels  # a subgroup's direction is from its own class
    axes, inside = np.array([0, 0, 1]), rng.random(len(labels)) < 0.1
    features[np.flatnonzero(inside), axes[labels[inside]]] += 20
    examples = examples_of(labels, np.where(inside, -1.0, 1.0), features=features)
    scorers = [Linear(weights=np.eye(512, dtype=np.float32)[axis], bias=-10) for axis in axes]
    slices = [
        Slice(Attribute("planted", str(label), scorer, subgroup=1), label) for label, scorer in enumerate(scorers)
    ]
    memberships = Memberships.of(slices, ArrayClasses(examples))
    causes = [Cause(part.attribute, part.label, (memberships.finding(part, "confirmed", 0),), 0, 0) for part in slices]
    tracemalloc.start()
    try:
        found = merged(causes, memberships, examples)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(sorted(part.label for part in cause.weak) for cause in found) == [[0, 1], [2]]
    assert peak < features.nbytes / 2
