"""Discovery where the classes are many and small, so that the evidence lies across them."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import FACETS, VOCABULARY, WORDS, Axes, search, words_of
from scipy.stats import binom, norm
from threadpoolctl import threadpool_limits

from ladder_ray.core.arrays import unit
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.settings import Settings
from ladder_ray.discover.class_groups import alike_groups, by_confusions, stated_groups
from ladder_ray.discover.confusable import confusable
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.sampling import enriched_sample, sampling_weights
from ladder_ray.discover.val import Val

KIN = 10  # classes in a row that are taken for each other
PHRASES = [one for one in VOCABULARY if one.phrase in (*FACETS[1], *FACETS[2])]


def names_of(count):
    return [str(label) for label in range(count)]


def classified(rng, labels, more_errors, **observed):
    """Classes err on 10 to 40% of their images, and each image by `more_errors` more often."""
    rates = rng.uniform(0.1, 0.4, labels.max() + 1)[labels] + more_errors
    examples = examples_of(labels, rng.normal(size=len(labels)) - norm.ppf(rates), **observed)
    kin = labels - labels % KIN + (labels + rng.integers(1, KIN, len(labels))) % KIN
    return replace(examples, answers=np.where(examples.errors, kin, labels))


def flagged(harm, shares=(0.1, 0.1, 0.1), seed=0):
    """120 classes of 40 with columns of flags. `harm` takes the labels and the flags."""
    rng, labels = np.random.default_rng(seed), np.arange(4800) % 120
    flags = rng.random((len(shares), len(labels))) < np.array(shares)[:, None]
    columns = {name: flag.astype(str).astype(object) for name, flag in zip("abc", flags, strict=True)}
    return classified(rng, labels, harm(labels, *flags), columns=columns), flags


def found_in(examples, **settings):
    val = Val(ArrayClasses(examples), names_of(examples.labels.max() + 1), Settings(**settings))
    return search(val, np.random.default_rng(0))


def columns_of(causes):
    return [cause.attribute.scorer.column for cause in causes]


def test_a_small_set_with_a_large_gap_comes_before_a_broad_and_mild_one():
    found = found_in(flagged(lambda _, a, b, c: 0.12 * a + 0.4 * b, (0.4, 0.05, 0.1))[0])
    assert columns_of(found.causes) == ["b", "a"]
    assert found.causes[0].excess_errors < found.causes[1].excess_errors


def test_the_rest_of_an_easy_set_is_no_cause():
    found = found_in(flagged(lambda _, a, b, c: 0.2 * ~a + 0.3 * b, (0.3, 0.1, 0.1))[0])
    assert columns_of(found.causes) == ["b"]
    assert columns_of(found.easy) == ["a"]
    assert found.easy[0].inside.value > found.easy[0].outside.value


def test_what_hurts_only_a_group_of_confused_classes_is_narrowed_to_it():
    (cause,) = found_in(flagged(lambda labels, a, b, c: 0.5 * a * (labels < KIN), (0.3, 0.1, 0.1))[0]).causes
    assert [group.labels for group in cause.among] == [tuple(range(KIN))]


def test_the_users_hierarchy_gives_the_groups_and_their_names():
    examples = flagged(lambda labels, a, b, c: 0.5 * a * (labels % 12 == 0), (0.3, 0.1, 0.1))[0]
    hierarchy = [[f"family {first}", *names_of(120)[first::12]] for first in range(12)]
    (cause,) = found_in(examples, discover={"class_groups": hierarchy}).causes
    assert cause.name(names_of(120)).endswith("among family 0")


@pytest.mark.parametrize(
    ("hierarchy", "message"),
    [([["pets", "cat", "cow"]], '"cow" of "pets" is not one'), ([["a", "cat"], ["b", "cat"]], "in two groups")],
)
def test_a_wrong_hierarchy_is_refused(hierarchy, message):
    with pytest.raises(InputError, match=message):
        stated_groups(hierarchy, ["cat", "dog"])


@pytest.mark.parametrize("seed", range(3))
def test_no_class_is_in_two_groups(seed):
    rng = np.random.default_rng(seed)
    labels, answers = rng.integers(150, size=(2, 400))
    groups = alike_groups(by_confusions(labels, answers, 150), list(range(150)), names_of(150))
    members = [label for group in groups for label in group.labels]
    assert len(members) == len(set(members)) > 100


def test_an_attribute_that_draws_one_answer_is_said_to():
    examples, (a, _, _) = flagged(lambda _, a, b, c: 0.3 * a + 0.3 * b)
    drawn = a & examples.errors & (examples.labels != 7)
    causes = found_in(replace(examples, answers=np.where(drawn, 7, examples.answers))).causes
    draws = {cause.attribute.scorer.column: cause.draw for cause in causes}
    assert (draws["a"].answer, draws["a"].count) == (7, drawn.sum())
    assert draws["b"] is None


def test_errors_between_classes_that_the_encoder_cannot_tell_apart_are_counted():
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    by_name = np.eye(4)[labels] + 0.1 * rng.normal(size=(400, 4))
    by_name[labels < 2, :2] = 1 + 0.1 * rng.normal(size=(200, 2))
    answers = np.where(np.arange(400) < 40, labels ^ 1, labels)
    by_name[:40][labels[:40] == 2, 3] += 0.8  # these also show what they are taken for
    by_name[:40][labels[:40] == 3, 2] -= 0.8
    examples = replace(examples_of(labels, 1 - 2.0 * (answers != labels)), answers=answers)
    found = confusable(labels, answers, Sample(examples, by_name, np.ones(400)), by_name)
    assert (found.pairs.tolist(), found.errors.tolist()) == ([[0, 1]], [20])
    assert found.several_objects == pytest.approx(10 / 40)


def simulated(seed, harm):
    """1,000 classes of 50, of which 35 are in val. The encoder sees 10 of each, and is all that knows the attribute."""
    rng, labels = np.random.default_rng(seed), np.arange(35_000) % 1000
    kinds = rng.choice(10, len(labels), p=[0.05, *[0.95 / 9] * 9])
    shown = np.hstack([np.eye(10)[kinds], np.eye(10)[rng.integers(10, size=len(labels))]])
    features, properties = shown + 0.15 * rng.normal(size=shown.shape), by_name(rng.random((len(labels), MEASURES)))
    examples = classified(rng, labels, harm * shown[:, 0], features=features, properties=properties)
    rows = enriched_sample(labels, examples.margins, 10_000)
    embeddings = np.zeros((len(rows), len(WORDS)), np.float32)
    embeddings[:, WORDS.index("photo")] = 1
    embeddings[:, [WORDS.index(one.phrase) for one in PHRASES]] = shown[rows] + 0.15 * rng.normal(size=(len(rows), 20))
    weights = sampling_weights(labels, examples.margins, np.isin(np.arange(len(labels)), rows))[rows]
    words = words_of(
        Sample(examples.take(rows), unit(embeddings), weights), PhraseBank(names_of(1000), Axes(), PHRASES)
    )
    with threadpool_limits(1):
        causes = search(Val(ArrayClasses(examples), names_of(1000), Settings(), words), rng).causes
    return [cause.attribute.clause for cause in causes]


@pytest.mark.slow
@pytest.mark.long
def test_ten_points_more_error_on_a_twentieth_of_the_images_are_found():
    assert sum(PHRASES[0].holds in simulated(seed, 0.1) for seed in range(10)) >= 9


@pytest.mark.slow
@pytest.mark.long
def test_with_nothing_to_find_a_thousand_classes_seldom_have_a_cause():
    assert sum(bool(simulated(seed, 0)) for seed in range(20)) <= binom.ppf(0.95, 20, 0.05)


def test_a_long_tail_of_tiny_classes_is_searched_too():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(40), [300] * 3 + [2] * 37)
    tagged = rng.random(len(labels)) < np.where(labels == 0, 0.9, 0.1)
    wrong = (labels > 2) | ((tagged != (labels == 0)) & (labels > 0))
    columns = {"tag": tagged.astype(str).astype(object)}
    examples = replace(
        examples_of(labels, rng.normal(3, 0.5, len(labels)) - 6 * wrong, columns=columns), answers=labels * ~wrong
    )
    assert columns_of(found_in(examples).causes) == ["tag"]
