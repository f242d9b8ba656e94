"""Groups that give a class away, against marks that were planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ArrayClasses, examples_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from marked import (
    COUNT,
    LABELS,
    appearance,
    bars,
    blur,
    confounders_in,
    dot,
    grey,
    groups_in,
    jaccard,
    planted,
    skewed,
    square,
)
from PIL import Image
from planted import all_findings, search
from sklearn.datasets import load_digits

from ladder_ray.core.appearance import SIDE, Appearance
from ladder_ray.core.scorers import Mark, Observed
from ladder_ray.core.settings import Settings
from ladder_ray.core.statistics import errors_p
from ladder_ray.core.views import VIEWS
from ladder_ray.data.headers import FIELDS
from ladder_ray.discover.sources.confounders.confounder import Confounder
from ladder_ray.discover.sources.confounders.groups import (
    MOST_CONFOUNDERS,
    can_search,
    class_told,
    has_groups_enough,
)
from ladder_ray.discover.val import Val


@pytest.mark.parametrize(
    ("mark", "clause"),
    [
        (square, "with a light mark in the bottom left corner"),
        (bars, "with dark bars at the top and the bottom"),
        (dot, "with a small violet mark"),
        (grey, "with less colour"),
        (blur, "that look blurrier"),
    ],
)
def test_a_mark_is_found_once_and_named_for_what_it_is(mark, clause):
    pixels = planted((mark, skewed()))
    (found,) = confounders_in(pixels)
    assert jaccard(found.scorer.of_images(appearance(pixels)) > 0, skewed()) > 0.9
    assert (found.label, found.attribute.clause) == (1, clause)


@pytest.mark.parametrize(("own", "others"), [(1, 0), (0.4, 0), (1, 0.6)])
def test_it_needs_no_exception_to_the_pattern_and_no_whole_class(own, others):
    marked = skewed(own, others)
    (found,) = confounders_in(pixels := planted((square, marked)))
    assert jaccard(found.scorer.of_images(appearance(pixels)) > 0, marked) > 0.9


def test_a_mark_that_says_nothing_of_the_class_is_no_confounder():
    assert groups_in(appearance(planted((bars, skewed(0.5, 0.5))))) == []


def test_what_tells_the_class_by_degrees_is_no_confounder():
    rng = np.random.default_rng(0)
    redder = np.outer(15 * (1.5 * LABELS + rng.normal(size=COUNT)), [1, 0, -1])[:, :, None, None]
    pixels = planted((lambda pixels, _: pixels / 2 + 64 + redder, np.ones(COUNT, bool)))
    assert confounders_in(pixels) == ()


def test_two_marks_on_one_class_are_two_groups():
    first, second = skewed(0.9, 0.1), skewed(0.9, 0.1, seed=3)
    found = [one.scores > 0 for one in groups_in(appearance(planted((square, first), (blur, second))))]
    assert len(found) == 2
    for marked in (first, second):
        assert max(jaccard(side, marked) for one in found for side in (one, ~one)) > 0.95


def test_three_sites_are_told_apart():
    rng = np.random.default_rng(0)
    sites = np.array([rng.choice(3, p=[0.1, 0.3, 0.6] if label else [0.6, 0.35, 0.05]) for label in LABELS])
    found = groups_in(appearance(planted((bars, sites == 0), (dot, sites == 2))))
    cells = np.unique([one.scores > 0 for one in found], axis=1, return_inverse=True)[1]
    assert all(max(jaccard(cells == cell, sites == site) for cell in range(4)) > 0.95 for site in range(3))


def test_one_patients_many_images_do_not_make_a_confounder():
    patients = np.arange(COUNT) // 80 * 4 + np.arange(COUNT) % 4  # 24, each of one class and in one half
    images = appearance(planted((bars, np.isin(patients, [1, 3, 5, 7]))))
    assert len(groups_in(images)) == 1
    assert groups_in(images, groups=patients) == []


def test_the_shapes_of_aligned_subjects_are_no_confounder():
    digits = load_digits()
    pixels = np.stack(
        [np.asarray(Image.fromarray(15 * one.astype(np.uint8)).resize((64, 64))) for one in digits.images]
    )
    order = np.ravel([np.flatnonzero(digits.target % 2 == odd)[: COUNT // 2] for odd in (0, 1)], order="F")
    assert groups_in(appearance(pixels[order, None]))
    assert confounders_in(pixels[order, None]) == ()


@pytest.mark.parametrize(
    ("field", "clause"),
    [("Manufacturer", 'whose Manufacturer is "Acme"'), ("InstitutionName", "with one InstitutionName in their header")],
)
def test_a_header_names_a_group_but_a_site_is_never_quoted(field, clause):
    headers = np.zeros((COUNT, len(FIELDS)))
    headers[skewed(), FIELDS.index(field)] = 7
    pixels = planted((blur, skewed()))
    images = appearance(pixels, headers=headers)
    (found,) = confounders_in(pixels, images, [{field: "Acme"} if one else {} for one in skewed()])
    assert (found.attribute.source, found.attribute.clause, found.label) == ("header", clause, 1)
    assert ((found.scorer.of_images(images) > 0) == skewed()).all()
    assert found.edit  # since the pixels show the same group


def test_sizes_that_vary_are_grouped_too():
    sizes = np.where(skewed(), 2000, 800) * np.random.default_rng(0).uniform(0.9, 1.1, COUNT)
    images = appearance(pixels := planted(), np.column_stack([sizes, np.ones(COUNT)]))
    (found,) = confounders_in(pixels, images)
    members = found.scorer.of_images(images) > 0
    assert (members == (skewed() == (found.attribute.clause == "with more pixels"))).all()
    assert found.edit is None


def test_among_many_classes_a_group_must_point_to_one():
    labels = np.arange(1000) % 10
    assert class_told(labels == 3, labels) == 3
    assert class_told(labels < 3, labels) is None
    assert [can_search(np.arange(8000) % count) for count in (1, 2, 100, 101)] == [False, True, True, True]


@given(arrays(np.uint8, (2, 3, 1, 1)), st.integers(0, 100))
def test_a_thumbnail_is_stored_exactly(colour, seed):
    thumbnails = np.random.default_rng(seed).integers(0, 256, (2, 3, SIDE, SIDE), np.uint8)
    thumbnails[:, :, :1, :1] = colour
    stored = Appearance(thumbnails, np.ones((2, 5), np.float32)).vectors().astype("<f4")
    np.testing.assert_array_equal(Appearance.of_vectors(stored).thumbnails, thumbnails)


def causes_of(margins, marked, properties=None):
    scorer = Mark(view="places", columns="0", weights=np.ones(1))
    confounder = Confounder(scorer, (1,), ("without a tag", "with a tag"), 1e-9, 0.0, None)
    observed = Observed(np.zeros((COUNT, 1)), properties or {}, scored={scorer.key: marked - 0.5})
    images = ArrayClasses(replace(examples_of(LABELS, margins), observed=observed))
    return search(Val(images, "ab", Settings()), np.random.default_rng(0), confounders=[confounder])


def test_a_confounder_is_a_cause_with_no_error_at_all():
    found = causes_of(np.ones(COUNT), skewed(1, 0))
    (cause,) = found.causes
    assert (cause.name("ab"), cause.findings, cause.tells.share, cause.opposed) == ("images with a tag", (), 1, False)
    assert {finding.status for finding in all_findings(found)} == {"rejected"}


def test_it_takes_in_a_cause_that_is_the_same_in_other_words():
    marked, rng = skewed(0.85, 0.15), np.random.default_rng(0)
    margins = np.where(marked == LABELS, 3, -0.5) + rng.normal(size=COUNT)
    (cause,) = causes_of(margins, marked, {"brightness": marked + rng.normal(0, 0.3, COUNT)}).causes
    weak = {finding.name("ab") for finding in cause.weak}
    assert (weak, cause.opposed) == ({"a images with a tag", "b images without a tag"}, True)
    assert {finding.attribute.source for finding in cause.findings} == {"confounder", "property"}


def test_the_two_inks_of_the_demo_are_one_group(case):
    rows = pd.read_csv(case / "truth.csv").query("split == 'val'")
    images = [Image.open(case / name).resize((32, 32)).resize((SIDE, SIDE)) for name in rows.file_name]
    pixels, labels = np.stack(images).transpose(0, 3, 1, 2).copy(), (rows.label == "odd digit").to_numpy(int)
    (found,) = groups_in(appearance(pixels), labels)
    assert max(jaccard(side, rows.ink.to_numpy() == "red") for side in (found.scores > 0, found.scores <= 0)) > 0.99


@pytest.mark.parametrize(("patients", "enough"), [(12, False), (36, True)])
def test_a_perfect_mark_passes_among_many_outputs_or_there_are_said_to_be_too_few_patients(patients, enough):
    groups, rate = np.arange(2 * patients) // 2, 0.001 / 14
    labels = groups % 2
    level = rate / 2 / MOST_CONFOUNDERS / len(VIEWS)
    p = errors_p(labels == 1, labels == 1, 0 * labels, groups, level, np.random.default_rng(0))
    assert has_groups_enough(labels, groups, rate) == (p <= level) == enough


def test_among_many_classes_a_mark_that_several_share_is_found():
    pixels = np.concatenate([planted(), planted()[..., ::-1], planted()[..., ::-1, :], planted()[..., ::-1, ::-1]])
    labels = np.random.default_rng(1).integers(60, size=len(pixels))
    pixels[labels < 5] = square(pixels[labels < 5], None)
    (group,) = groups_in(appearance(pixels), labels)
    assert sorted(group.labels) == [0, 1, 2, 3, 4]
    assert jaccard(group.scores > 0, labels < 5) > 0.95


@pytest.mark.parametrize("draws", [True, False])
def test_among_many_classes_a_mark_on_any_class_counts_only_if_it_draws_an_answer(draws):
    pixels = np.concatenate([planted(), planted()[..., ::-1], planted()[..., ::-1, :], planted()[..., ::-1, ::-1]])
    labels, marked = (
        np.random.default_rng(1).integers(60, size=len(pixels)),
        np.random.default_rng(0).random(len(pixels)) < 0.06,
    )
    pixels[marked] = square(pixels[marked], None)
    groups = groups_in(appearance(pixels), labels, answers=np.where(marked & draws, 7, labels))
    assert [jaccard(group.scores > 0, marked) > 0.95 for group in groups] == [True] * draws
