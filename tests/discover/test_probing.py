import zlib

import numpy as np
import pytest
from helpers import ArrayClasses
from planted import CLASSES, VOCABULARY, WORDS, Axes, bank_of, out_of_place, projection_of, world

from ladder_ray.core.arrays import unit
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.settings import Settings
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.probing import probe_level, probe_phrase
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
        sides = probe_phrase(hypothesis, val, fitter, bank_of(), probe_level(0.05, number), Settings(), rng)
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
        sides = probe_phrase(hypothesis, val, fitter, bank, 0.025, Settings(), np.random.default_rng(0))
        return [side.name_verified for side in sides if side.finding.status == "confirmed"]

    nonsense = [verified for number in range(20) for verified in weak_sides(f"zq{number} brop")]
    assert len(nonsense) > 20
    assert not any(nonsense)
    assert any(weak_sides("forest"))
    monkeypatch.setattr("ladder_ray.discover.probing.stands_out", lambda *_: True)
    assert any(verified for number in range(20) for verified in weak_sides(f"zq{number} brop"))
