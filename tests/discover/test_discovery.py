"""Discovery in a planted world, where each word is an axis of the embedding."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import (
    CLASSES,
    PLACES,
    SENTENCES,
    VOCABULARY,
    WORDS,
    all_findings,
    audit,
    bank_of,
    discover,
    names,
    out_of_place,
    projection_of,
    search,
    words_of,
    world,
)

from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.scorers import Linear
from ladder_ray.core.settings import DiscoverSettings, Settings
from ladder_ray.core.slices import Attribute, Explanation, Finding
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.naming.names import embed_explanations, with_names
from ladder_ray.discover.sources.baselines.keywords import bias_to_text
from ladder_ray.discover.val import Val

OTHER_PLACES = VOCABULARY[2 : len(PLACES)]


def slices_of(found):
    return {finding.name(CLASSES): finding for finding in found.causes[0].weak}


@pytest.mark.parametrize(
    "corpus", [(), from_sentences([f"a {bird} in the {place}" for bird in CLASSES for place in PLACES])]
)
def test_b2t_names_the_errors_by_a_keyword_of_their_captions(corpus):
    sample = world(np.random.default_rng(0), out_of_place)
    bank, gulls = bank_of(VOCABULARY[: len(PLACES)], corpus), sample.of(0).examples
    first, *_ = bias_to_text(0, sample, projection_of(sample), bank, DiscoverSettings())
    assert "forest" in first.attribute.description.clause
    assert (first.holds(gulls) == (gulls.observed.features[:, WORDS.index("forest")] > 0.5)).mean() > 0.97


def test_a_shortcut_is_one_cause_with_a_positive_name_for_each_class():
    sample = world(np.random.default_rng(0), out_of_place)
    found, gulls = audit(sample), sample.of(0).examples.observed.features
    (cause,), slices = found.causes, slices_of(found)
    assert (cause.name(CLASSES), cause.tells.label) in (("images in sea", 0), ("images in forest", 1))
    assert cause.opposed
    assert cause.tells.share == pytest.approx(0.82, abs=0.06)  # 0.85, less what the encoder misreads
    assert {name: (one.kind, one.helps) for name, one in slices.items()} == {
        "gull images in forest": ("shortcut", (1,)),
        "wren images in sea": ("shortcut", (0,)),
    }
    assert slices["gull images in forest"].inside.size == pytest.approx(
        (gulls[:, WORDS.index("forest")] > 0.5).sum(), rel=0.2
    )


def test_the_subgroups_that_repeat_a_cause_are_its_slices():
    found = discover(out_of_place)
    confirmed = [finding for finding in all_findings(found) if finding.status == "confirmed"]
    repeats = [finding for finding in confirmed if finding.attribute.subgroup]
    kinds = {finding.key: finding.kind for finding in found.causes[0].findings}
    assert repeats
    assert {finding.key for finding in repeats} < set(kinds)
    assert all(kinds[finding.overlaps] == "shortcut" for finding in repeats)


def test_opposite_effects_are_no_shortcut_unless_the_attribute_tells_the_class():
    (cause,) = audit(world(np.random.default_rng(0), out_of_place, usual=0.5)).causes
    assert (len(cause.findings) >= 2, cause.tells, cause.opposed) == (True, None, False)


def test_telling_the_class_is_no_shortcut_unless_it_helps_one_and_hurts_another():
    (cause,) = discover(lambda scene: 2.5 * (scene.labels == 0) * (scene.place == 1)).causes
    assert (cause.tells is not None, cause.opposed) == (True, False)


def test_low_margins_without_errors_are_only_suspected():
    found = discover(lambda scene: 1.5 * (scene.labels != scene.place) - 3)
    assert not found.causes
    assert "confirmed" not in {finding.status for finding in all_findings(found)}


def test_what_hurts_every_class_is_one_slice_of_all():
    found = discover(lambda scene: 2.5 * (scene.properties["sharpness"] < 0.2))
    (finding,) = slices_of(found).values()
    assert names(found) == ["images with less fine detail (sharpness under 0.2)"]
    assert (finding.label, finding.kind, finding.attribute.source) == (None, "hard", "property")


def test_a_small_set_with_a_large_gap_comes_before_a_broad_one_with_more_errors():
    found = discover(lambda scene: 4 * scene.shows["w0x0"] + 2 * (scene.site == "b"))
    assert names(found) == ["images in w0x0", 'images where site is "b"']
    assert found.causes[0].excess_errors < found.causes[1].excess_errors


def test_two_attributes_are_one_cause_only_if_neither_hurts_alone():
    def both(scene):
        return scene.site == "b", scene.properties["brightness"] < 0.5

    (name,) = names(discover(lambda scene: 3 * np.logical_and(*both(scene)), encoder=False))
    assert all(part in name for part in ('where site is "b"', " and ", "that are darker"))
    apart = names(discover(lambda scene: 2.5 * np.logical_or(*both(scene)), encoder=False))
    assert (len(apart), any(" and " in name for name in apart)) == (2, False)


def test_a_property_is_named_against_the_rest_of_its_class():
    brightness = np.linspace(0.01, 0.05, 400)  # all but black
    properties = {**by_name(np.zeros((400, MEASURES))), "brightness": brightness}
    examples = examples_of(np.zeros(400, int), np.where(brightness > 0.04, -1.0, 3.0), properties=properties)
    found = search(Val(ArrayClasses(examples), CLASSES, Settings()), np.random.default_rng(0))
    assert names(found) == ["images that are brighter (brightness over 0.04)"]


def test_a_named_column_gives_a_cause_in_one_class():
    found = discover(lambda scene: 2.5 * ((scene.site == "b") & (scene.labels == 1)))
    assert names(found) == list(slices_of(found)) == ['wren images where site is "b"']


def test_a_column_is_seen_to_be_a_shortcut_with_no_encoder():
    sample = world(np.random.default_rng(0), out_of_place)
    observed = sample.examples.observed
    place = np.where(observed.features[:, WORDS.index("sea")] > 0.5, "coast", "inland").astype(object)
    examples = replace(sample.examples, observed=replace(observed, columns={"place": place}))
    found = audit(replace(sample, examples=examples), encoder=False)
    assert [one.opposed for one in found.causes] == [True]
    assert set(slices_of(found)) == {'gull images where place is "inland"', 'wren images where place is "coast"'}


def test_with_no_words_a_cause_is_left_unnamed():
    for found in (discover(out_of_place, blind=True, seed=seed) for seed in range(5)):
        assert found.causes
        assert all(name.startswith("an unnamed group of") for name in names(found))


def test_subgroups_of_two_classes_that_lie_the_same_way_are_one_cause():
    sample = world(np.random.default_rng(0), lambda scene: 2.5 * scene.shows["w0x0"])
    sample.examples.observed.features[:, WORDS.index("w0x0")] *= 10  # so that it makes a cluster
    found = audit(sample, encoder=False)
    assert names(found) == ["an unnamed group of images"]
    assert {finding.label for finding in slices_of(found).values()} == {0, 1}


def test_subgroups_of_two_classes_that_lie_different_ways_are_two_causes():
    def harm(scene):
        return 2.5 * np.where(scene.labels, scene.shows["w0x0"], scene.shows["w0x1"])

    sample = world(np.random.default_rng(0), harm)
    sample.examples.observed.features[:, [WORDS.index("w0x0"), WORDS.index("w0x1")]] *= 10
    found = audit(sample, encoder=False)
    assert sorted(names(found)) == ["an unnamed group of gull images", "an unnamed group of wren images"]


def gulls_high_in(word, threshold, explanation=None):
    scorer = Linear(weights=np.eye(32)[WORDS.index(word)], bias=-threshold)
    attribute = Attribute("subgroups", word, scorer, subgroup=1, explanation=explanation)
    return Finding(attribute, 0, "confirmed", 0, None, None, 0)


def named(subgroup, sample, bank):
    cause = Cause(subgroup.attribute, subgroup.label, (subgroup,), 0, 0)
    (cause,) = with_names([cause], words_of(sample, bank))
    return cause.findings[0]


def test_a_named_subgroup_does_not_pass_for_all_that_its_words_describe():
    sample = world(np.random.default_rng(0), out_of_place)
    half_of_those_in_the_forest = named(gulls_high_in("forest", 1.0), sample, bank_of())
    assert half_of_those_in_the_forest.name(CLASSES) == "gull images in subgroup 1, in forest"


def test_a_subgroup_is_never_named_for_looking_like_another_class():
    sample, subgroup = world(np.random.default_rng(0), out_of_place), gulls_high_in("wren", 0.15)
    sample.embeddings[subgroup.attribute.scorer.holds(sample.examples.observed), WORDS.index("wren")] += 0.5
    bank = bank_of(corpus=from_sentences(["a wren in the snow", *SENTENCES]))
    assert named(subgroup, sample, bank).name(CLASSES) == "gull images in unnamed subgroup 1"


def test_an_explanation_that_names_a_class_or_fits_two_subgroups_cannot_be_verified():
    said = ["a photo of a gull", "a small wren", "photo sea", "photo sea", "photo forest"]
    embedded = embed_explanations([Explanation("", one) for one in said], 0, bank_of())
    assert [one.difference for one in embedded if one.description] == ["photo forest"]


def test_an_explanation_holds_only_if_the_encoder_sees_it_in_the_members():
    sample = world(np.random.default_rng(0), out_of_place)
    said = embed_explanations([Explanation("", one) for one in ("photo forest", "photo cave", "a gull")], 0, bank_of())
    subgroups = [named(gulls_high_in("forest", 0.5, explanation), sample, bank_of()) for explanation in said]
    assert [subgroup.attribute.explanation.verified for subgroup in subgroups] == [True, False, False]


def test_a_corpus_gives_hypotheses_that_the_vocabulary_lacks():
    best = discover(out_of_place, corpus=from_sentences(SENTENCES), vocabulary=OTHER_PLACES).causes[0].attribute
    assert best.description.hypothesis.phrase in ("photo sea", "photo forest")


class Guesser(LanguageModel):
    def __init__(self, *words):
        self.prompts, self._guesses = [], [{"attribute": one, "sentences": [f"a photo {one}"] * 2} for one in words]

    def ask_all(self, prompts, reply):
        self.prompts += (prompt.text for prompt in prompts)
        return [reply.model_validate({"hypotheses": self._guesses})] * len(prompts)

    def ask(self, prompt, reply):
        return self.ask_all([prompt], reply)[0]


def test_the_llm_reads_both_sides_of_each_half_and_its_wrong_guesses_go_nowhere():
    llm = Guesser("gulls", "snow", "sea")
    found = discover(out_of_place, llm=llm, vocabulary=VOCABULARY[: len(PLACES)])
    first_lines = [prompt.split("\n- ")[1].splitlines()[0] for prompt in llm.prompts]
    assert first_lines == ["photo sea", "photo forest", "photo forest", "photo sea"] * 2
    assert len(found.causes) == 1
    assert names(discover(out_of_place, llm=llm, vocabulary=OTHER_PLACES)) == ['images with "sea"']


def test_the_llm_is_asked_about_the_classes_with_most_errors_and_its_answers_are_tested_in_all():
    llm, rng = Guesser("sea"), np.random.default_rng(0)
    sample = world(rng, lambda scene: (2 + 3 * scene.labels) * (scene.labels != scene.place))
    found = audit(sample, llm=llm, vocabulary=OTHER_PLACES, discover=DiscoverSettings(asked_classes=1))
    assert {prompt.split('"')[1] for prompt in llm.prompts} == {"wren"}
    assert {finding.label for finding in all_findings(found) if finding.attribute.source == "llm"} == {0, 1}


@pytest.mark.parametrize("seed", range(6))
def test_it_does_not_matter_which_half_comes_first(seed):
    sample = world(np.random.default_rng(seed), lambda scene: 0.9 * (scene.labels != scene.place), size=400)
    one, other = (audit(sample, llm=Guesser("sea"), vocabulary=OTHER_PLACES, swapped=way) for way in (False, True))
    assert [(cause.name(CLASSES), cause.q_value) for cause in one.causes] == [
        (cause.name(CLASSES), cause.q_value) for cause in other.causes
    ]
