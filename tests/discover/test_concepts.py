"""Concepts of the reports as causes, on simulated scores whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from planted import search

from ladder_ray.core.concepts import Concept, contrasts, measure_concepts
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.settings import Settings
from ladder_ray.discover.sources.concepts import possible_names, propose
from ladder_ray.discover.val import ReportedConcept, Val

COUNT = 2000


def val_of(examples, concepts, similarities, reported=None):
    """`similarities` are the encoder's to each of the concepts, and `reported` is what the images' own reports say."""
    scored, readable = {}, []
    for concept in concepts:
        scorer = EmbeddingProbe(encoder="some/encoder", weights=np.ones(1), bias=-concept.threshold)
        scored[scorer.key] = scorer.of_vectors(similarities[:, None])
        readable.append(ReportedConcept(concept, scorer, reported))
    examples = replace(examples, observed=replace(examples.observed, scored=scored))
    return Val(ArrayClasses(examples), ("well", "ill"), Settings(), concepts=readable)


def audit(seed, *, missed=0.0, by_looks=0.0, separation=2.5, paired=False):
    """A fifth of class 1 has a finding. `missed` lowers their margins, and `by_looks` its look-alikes' in class 0."""
    rng = np.random.default_rng(seed)

    def draw(count):
        labels = rng.integers(2, size=count)
        true = (labels == 1) & (rng.random(count) < 0.2)
        return labels, true, separation * true + rng.normal(size=count)

    _, true, scores = draw(500)
    concepts = [one for one in measure_concepts(["nodule"], scores[:, None], true[:, None], None) if one.readable]
    labels, true, scores = draw(COUNT)
    examples = examples_of(labels, 1 + rng.normal(size=COUNT) - missed * true - by_looks * scores * (labels == 0))
    found = search(val_of(examples, concepts, scores, 1.0 * true if paired else None), rng)
    return [one.name(("healthy", "ill")) for one in found.causes]


@pytest.mark.parametrize("paired", [False, True])
def test_a_finding_that_is_missed_more_is_named_in_its_own_class(paired):
    assert [audit(seed, missed=1, paired=paired) for seed in range(5)] == [['ill images with signs of "nodule"']] * 5


@pytest.mark.parametrize("paired", [False, True])
def test_a_class_that_only_looks_like_it_is_never_said_to_have_it(paired):
    assert not [name for seed in range(30) for name in audit(seed, by_looks=1, paired=paired) if "healthy" in name]


def test_a_class_is_not_said_to_lack_what_all_of_it_has():
    concept, labels = Concept("air in the pleura", 0.5, 0.95, 500, 50, 40, True), (np.arange(1000) < 100).astype(int)
    picked = 1.0 * np.isin(np.arange(1000), [*range(70), *range(100, 120)])
    examples = examples_of(labels, 2 * picked - 1)
    assert all((1, -1) not in proposal.names for proposal in propose(val_of(examples, [concept], picked)))
    concepts = [replace(concept, phrase=phrase) for phrase in ("effusions", "small effusion")]
    assert possible_names(concepts, ("non-Effusion", "Effusion")) == concepts[1:]


def test_nothing_is_named_when_nothing_is_missed():
    assert sum(bool(audit(seed)) for seed in range(60)) <= 4


def test_an_encoder_that_cannot_see_it_names_nothing():
    assert not any(audit(seed, missed=2, separation=0) for seed in range(30))


def test_a_threshold_picks_as_many_as_are_reported():
    true = np.arange(100) >= 80
    scores = np.where(np.arange(100) < 5, 90.5 + np.arange(100), np.arange(100))
    (concept,) = measure_concepts(["a", "rare"], np.c_[scores, scores], np.c_[true, np.arange(100) > 96], None)
    assert ((scores > concept.threshold).sum(), concept.hits, concept.precision, concept.readable) == (
        20,
        15,
        0.75,
        True,
    )
    assert not measure_concepts(["a"], scores[:, None], true[:, None], np.arange(100) // 5)  # only four patients


def test_an_image_that_is_close_to_every_finding_is_picked_for_none():
    phrases = ["nodule", "small nodule", "effusion", "edema", "fracture", "tube"]
    plain, faint = np.full(6, 0.5), np.array([0.3, 0.3, 0.1, 0.1, 0.1, 0.1])
    assert (np.stack([plain, faint]) @ contrasts(phrases, phrases))[:, 0] == pytest.approx([0, 0.2])
    assert (contrasts(phrases, phrases[:3]) == np.eye(6)).all()


def test_a_concept_is_no_name_in_a_class_where_all_its_held_out_picks_were_false():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2
    true = (labels == 1) & (rng.random(2000) < 0.2)
    scores = rng.normal(size=2000) + 3 * true + 1.5 * (labels == 0)
    names = np.array(["Well", "Ill"], object)[labels]
    (concept,) = measure_concepts(["nodule"], scores[:, None], true[:, None], None, names)
    examples = examples_of(labels, rng.normal(size=2000))
    (proposal,) = propose(val_of(examples, [concept], scores))
    assert concept.in_class("well").picked > 50
    assert {label for label, _ in proposal.names} == {1}


def test_the_errors_have_no_say_in_which_concepts_are_tested_or_where():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    true, concept = rng.random(400) < 0.3, Concept("nodule", 0.5, 0.95, 500, 50, 40, True)

    def tested(margins):
        val = val_of(examples_of(labels, margins), [concept], 1.0 * true, 1.0 * true)
        (proposal,) = propose(val)
        return proposal.held_out(val.pooled).tolist()

    assert tested(np.ones(400)) == tested(1 - 2.0 * true * labels) == [True] * 400
