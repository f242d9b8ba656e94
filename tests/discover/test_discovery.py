"""Proposing and confirming in a planted world, where each word is an axis of the embedding."""

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import (
    CLASSES,
    PLACES,
    SENTENCES,
    WORDS,
    candidates_of,
    discover,
    half,
    out_of_place,
    phrases_of,
    places,
    projection_of,
)

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import ConfirmSettings, DiscoverSettings
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.discover.baselines.keywords import bias_to_text
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.naming.subgroups import embed_explanations, name_subgroups
from ladder_ray.discover.propose.from_measurements import property_candidates


@pytest.mark.parametrize(
    "corpus", [(), from_sentences([f"a {bird} in the {place}" for bird in CLASSES for place in PLACES])]
)
def test_b2t_names_the_errors_by_a_keyword_of_their_captions(corpus):
    sample = half(np.random.default_rng(0), out_of_place, False)
    first, *_ = bias_to_text(
        sample.of(0).examples, sample, projection_of(sample), phrases_of(corpus=corpus), DiscoverSettings()
    )
    assert "forest" in first.clause
    gulls = sample.of(0).examples.observed
    assert (first.rule.holds(gulls) == (gulls.features[:, WORDS.index("forest")] > 0.5)).mean() > 0.97


def test_a_shortcut_is_found_in_each_class_and_named_for_what_its_members_show():
    findings = {finding.candidate.label: finding for finding in discover(out_of_place)[:2]}
    assert findings[0].name(CLASSES) in ("gull images in forest", "gull images not in sea")
    assert findings[1].name(CLASSES) in ("wren images in sea", "wren images not in forest")
    assert [(one.status, one.kind, one.helps) for one in (findings[0], findings[1])] == [
        ("confirmed", "shortcut", (1,)),
        ("confirmed", "shortcut", (0,)),
    ]
    assert findings[0].inside.size == pytest.approx(60, abs=15)


def test_low_margins_without_errors_are_only_suspected():
    findings = discover(lambda labels, place, *_: 1.5 * (labels != place) - 3)
    assert {finding.status for finding in findings} == {"suspected"}


def test_what_hurts_every_class_is_hard_and_no_shortcut():
    (finding,) = discover(lambda _, __, properties, ___: 2.5 * (properties["sharpness"] < 0.2))
    assert (finding.candidate.label, finding.kind, finding.candidate.source) == (None, "hard", "property")
    assert -finding.candidate.rule.threshold == pytest.approx(0.2, abs=0.02)


def test_a_property_is_named_against_the_rest_of_its_class():
    brightness = np.linspace(0.01, 0.05, 400)  # all but black
    properties = {**by_name(np.zeros((400, MEASURES))), "brightness": brightness}
    examples = examples_of(np.zeros(400, int), np.where(brightness > 0.04, -1.0, 3.0), properties=properties)
    (candidate,) = property_candidates(examples, 0, 3)
    assert candidate.clause == "that are brighter (brightness over 0.04)"


def test_a_named_column_gives_a_slice():
    (finding,) = discover(lambda labels, _, __, site: 2.5 * ((site == "b") & (labels == 1)))
    assert (finding.name(CLASSES), finding.kind) == ('wren images where site is "b"', "weak")


def test_a_column_is_seen_to_be_a_shortcut_with_no_encoder():
    rng = np.random.default_rng(0)
    examples = half(rng, lambda labels, _, __, site: (site == "b") * np.where(labels, 2.5, -2.5), False).examples
    candidate = Candidate(1, "column", "at b", Rule("column", 0.5, key="site", value="b"))
    nothing = Sample(examples.take(np.arange(0)), np.empty((0, 0)))
    (finding,) = confirm([candidate], ArrayClasses(examples), nothing, ConfirmSettings(), rng)
    assert (finding.kind, finding.helps) == ("shortcut", (0,))


def gulls_high_in(word, threshold):
    rule = Rule("features", threshold, np.eye(len(WORDS))[WORDS.index(word)])
    return Candidate(0, "subgroups", "in subgroup 1", rule, subgroup=1)


def test_a_named_subgroup_does_not_pass_for_all_that_its_words_describe():
    rng = np.random.default_rng(0)
    first, second = half(rng, out_of_place, False), half(rng, out_of_place, False)
    (named,) = name_subgroups([gulls_high_in("forest", 1.0)], 0, first, phrases_of())  # half of the gulls in the forest
    (finding,) = confirm([named], ArrayClasses(second.examples), second, ConfirmSettings(), rng)
    assert finding.name(CLASSES) in ("gull images in subgroup 1, in forest", "gull images in subgroup 1, not in sea")


def test_a_subgroup_is_never_named_for_looking_like_another_class():
    sample = half(np.random.default_rng(0), out_of_place, False)
    subgroup = gulls_high_in("wren", 0.15)
    sample.embeddings[subgroup.rule.holds(sample.examples.observed), WORDS.index("wren")] += 0.5
    phrases = phrases_of(corpus=from_sentences(["a small wren", *SENTENCES]))
    assert name_subgroups([subgroup], 0, sample, phrases)[0].description is None


def test_an_explanation_that_names_a_class_or_fits_two_subgroups_cannot_be_verified():
    said = ["a photo of a gull", "a small wren", "photo sea", "photo sea", "photo forest"]
    embedded = embed_explanations([Explanation("", one) for one in said], 0, phrases_of())
    assert [one.difference for one in embedded if one.description] == ["photo forest"]


def test_a_fault_in_other_words_comes_after_a_lesser_fault_of_its_own():
    at = np.arange(1000)
    columns = {"great": at < 200, "again": (at >= 60) & (at < 240), "lesser": at >= 960}
    wrong = (at < 200) & (at % 10 > 0) | (at >= 960) & (at % 5 < 3) | (at // 60 == 3)
    examples = examples_of(np.zeros(1000, int), 1.0 - 2 * wrong, columns=columns)
    candidates = [Candidate(0, "column", key, Rule("column", 0.5, key=key)) for key in columns]
    sample = Sample(examples, np.zeros((1000, 1)))
    findings = confirm(candidates, ArrayClasses(examples), sample, ConfirmSettings(), np.random.default_rng(0))
    assert [(one.candidate.clause, one.overlaps) for one in findings] == [
        ("great", None),
        ("lesser", None),
        ("again", 0),
    ]


def test_an_encoder_that_sees_nothing_names_nothing():
    runs = [discover(out_of_place, blind=True, seed=seed) for seed in range(30)]
    assert sum(any(one.name_verified and one.candidate.description for one in run) for run in runs) <= 2


def test_a_classifier_with_no_weak_slice_has_none_confirmed():
    runs = [discover(lambda *_: 1.2, seed=seed) for seed in range(30)]
    assert sum(any(one.status == "confirmed" for one in run) for run in runs) <= 3


def test_a_corpus_gives_hypotheses_that_the_vocabulary_lacks():
    best = discover(out_of_place, corpus=from_sentences(SENTENCES), vocabulary=lambda _: places(None)[2:4])[0]
    assert (best.candidate.source, best.name_verified) == ("corpus", True)
    assert best.candidate.description.hypothesis.phrase in ("photo sea", "photo forest")


def test_the_llm_reads_both_sides_and_its_wrong_guesses_go_nowhere():
    prompts = []

    class Guesser(LanguageModel):
        def ask_all(self, prompts, reply):
            return [self.ask(prompt, reply) for prompt in prompts]

        def ask(self, prompt, reply):
            prompts.append(prompt.text)
            guesses = [
                {"attribute": word, "sentences": [f"a photo {word}", f"one photo {word}"]}
                for word in ("gulls", "snow", "sea")
            ]
            return reply.model_validate({"hypotheses": guesses})

    findings = discover(out_of_place, llm=Guesser(), corpus=from_sentences(SENTENCES))
    assert [prompt.split("\n- ")[1] for prompt in prompts] == ["photo sea", "photo forest", "photo forest", "photo sea"]
    names = {finding.name(CLASSES) for finding in findings if finding.candidate.source == "llm"}
    assert names == {'gull images without "sea"', 'wren images with "sea"'}


def test_the_llm_is_asked_about_the_classes_with_most_errors_and_the_others_share_its_answers():
    asked = []

    class Guesser(LanguageModel):
        def ask_all(self, prompts, reply):
            asked.append([prompt.text.split('"')[1] for prompt in prompts])
            guesses = [{"attribute": word, "sentences": [f"photo {word}"] * 2} for word in ("sea", "forest")]
            return [reply.model_validate({"hypotheses": guesses})] * len(prompts)

    sample = half(np.random.default_rng(0), lambda labels, place, *_: (2.5 + 2 * labels) * (labels != place), False)
    candidates = candidates_of(
        sample, phrases_of(lambda _: places(None)[2:4]), Guesser(), DiscoverSettings(asked_classes=1)
    )
    assert [set(batch) for batch in asked] == [{"wren"}]
    assert {one.label for one in candidates if one.source == "llm"} == {0, 1}
