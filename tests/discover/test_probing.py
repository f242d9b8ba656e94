import zlib
from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import CLASSES, VOCABULARY, WORDS, Axes, bank_of, out_of_place, projection_of, world

from ladder_ray.core.arrays import unit
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.scorers import Column
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute
from ladder_ray.discover.exemplars import likeness, typicality
from ladder_ray.discover.naming.meaningless import standing_out
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.probing import Trial, probe_level, probe_measure, probe_phrase
from ladder_ray.discover.projection import ScorerFitter


def confirmed(sample, words):
    """The names that each probe of one run confirms, in turn."""
    val, fitter, rng = (
        ArrayClasses(sample.examples),
        ScorerFitter(sample, projection_of(sample)),
        np.random.default_rng(0),
    )
    for number, word in enumerate(words, 1):
        hypothesis = next(one for one in VOCABULARY if one.phrase == word)
        sides = probe_phrase(hypothesis, fitter, bank_of(), Trial(val, probe_level(0.05, number), Settings(), rng))
        yield {one.finding.name(CLASSES) for one in sides if one.finding.status == "confirmed"}


def test_a_phrase_is_tested_within_each_class():
    found = confirmed(world(np.random.default_rng(0), out_of_place), ["forest", "w0x0"])
    assert list(found) == [{"gull images in forest", "wren images not in forest"}, set()]


def test_and_across_them():
    (found,) = confirmed(world(np.random.default_rng(0), lambda scene: 1.5 * scene.shows["w0x0"]), ["w0x0"])
    assert "images in w0x0" in found


def test_the_levels_of_any_number_of_probes_sum_to_the_rate():
    assert sum(probe_level(0.05, number) for number in range(1, 10_000)) == pytest.approx(0.05, rel=1e-3)


@pytest.mark.slow
def test_ten_false_hunches_are_together_confirmed_in_few_runs():
    samples = (world(np.random.default_rng(seed), lambda _: 1.2, size=400) for seed in range(100))
    share = np.mean([any(confirmed(sample, [f"w0x{at}" for at in range(10)])) for sample in samples])
    print(f"{share:.1%} of 100 runs")
    assert share <= 0.08  # 5%, and what 100 runs may add to it


class Careless(Axes):
    """It takes a word that it does not know for a mixture of those that it does, with a leaning."""

    def embed_texts(self, texts):
        guesses = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=len(WORDS)) for text in texts]
        towards_a_place = np.array(guesses) + 10 * np.isin(WORDS, "forest")
        known = super().embed_texts(texts)
        return np.where(known.any(axis=1, keepdims=True), known, unit(towards_a_place)).astype(np.float32)


def test_nonsense_that_goes_with_a_weak_domain_is_not_a_name_for_it_and_the_true_word_is(monkeypatch):
    sample = world(np.random.default_rng(0), lambda scene: 2.0 * scene.place, usual=0.5)
    val, fitter = ArrayClasses(sample.examples), ScorerFitter(sample, projection_of(sample))
    bank = PhraseBank(CLASSES, Careless(), VOCABULARY)

    def weak_sides(phrase):
        hypothesis = Hypothesis(phrase, "with it", "without it", (phrase,), ("kitchen",))
        sides = probe_phrase(hypothesis, fitter, bank, Trial(val, 0.025, Settings(), np.random.default_rng(0)))
        return [side.name_verified for side in sides if side.finding.status == "confirmed"]

    nonsense = [verified for number in range(20) for verified in weak_sides(f"zq{number} brop")]
    assert len(nonsense) > 20
    assert not any(nonsense)
    assert any(weak_sides("forest"))
    monkeypatch.setattr("ladder_ray.discover.probing.standing_out", lambda covariances: np.sign(covariances[:, 0]))
    assert any(verified for number in range(20) for verified in weak_sides(f"zq{number} brop"))


def test_one_more_meaningless_phrase_seldom_stands_out_however_heavy_the_tails():
    draws = np.random.default_rng(0).standard_t(3, size=(2000, 10, 100))
    assert np.mean([standing_out(covariances).any() for covariances in draws]) == pytest.approx(1 / 100, abs=0.006)


def by_examples(embeddings, examples, chosen):
    """The other images, those most like the chosen ones first, and whether that is confirmed as a run's first probe."""
    others = np.setdiff1d(np.arange(len(examples)), chosen)
    weights, bias = likeness(embeddings[chosen], embeddings[others])
    scores, tested = embeddings[others] @ weights + bias, examples.take(others)
    tested = replace(tested, observed=replace(tested.observed, columns={"likeness": scores}))
    attribute = Attribute("probe", "", Column(column="likeness", over=0), "like them", "unlike them")
    trial = Trial(ArrayClasses(tested), probe_level(0.05, 1), Settings(), np.random.default_rng(0))
    sides = probe_measure(attribute, tested, typicality(embeddings[others], tested.labels), trial)
    return others[np.argsort(-scores)], any(side.finding.status == "confirmed" for side in sides)


def test_ten_examples_find_the_others_of_their_kind_and_confirm_it():
    sample = world(np.random.default_rng(0), lambda scene: 2.0 * scene.shows["w0x0"])
    of_the_kind = np.flatnonzero(sample.embeddings[:, WORDS.index("w0x0")] > 0.09)
    found, is_confirmed = by_examples(sample.embeddings, sample.examples, of_the_kind[:10])
    assert np.isin(found[:10], of_the_kind).mean() >= 0.8
    assert is_confirmed


def errors_as_examples(seed, classes):
    """One Gaussian for each class. The encoder sees the axis that the classifier goes by, so the errors are alike."""
    rng, labels = np.random.default_rng(seed), np.arange(800) % 2
    embeddings = rng.normal(size=(800, 64)) + np.outer(labels - 0.5, 3 * np.eye(64)[0])
    examples = examples_of(labels, (2 * labels - 1) * (embeddings[:, 0] + rng.normal(size=800)))
    errors = np.flatnonzero(examples.errors & np.isin(labels, classes))
    return by_examples(embeddings, examples, rng.choice(errors, 10, replace=False))[1]


@pytest.mark.parametrize("classes", [(0, 1), (0,)])
def test_ten_random_errors_as_examples_are_seldom_confirmed(classes):
    share = np.mean([errors_as_examples(seed, classes) for seed in range(100)])
    print(f"{share:.1%} of 100 runs")
    assert share <= 0.05
