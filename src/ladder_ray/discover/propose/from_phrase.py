"""The user's own phrase as candidates: for each class, the images that it describes and those that it does not."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, with_articles
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.merging import spans_classes
from ladder_ray.discover.naming.phrases import FEW_CLASSES
from ladder_ray.discover.projection import Projection, left_out
from ladder_ray.discover.thresholds import WORTH_A_TEST, best_cut

_NEAR = 30
_MOST_RIVALS = 30


def as_hypothesis(phrase: str, vocabulary: Sequence[Hypothesis], encoder: TextEmbedder) -> Hypothesis:
    """Its rivals come from the vocabulary's nearest facet: for night, the other kinds of light.

    Where it holds one of the facet's own words, they are the phrase with the others in that word's place. Then they
    differ in nothing else, and "a red car" does not win merely by saying "car".
    """
    closeness = encoder.embed_texts([one.sentences[0] for one in vocabulary]) @ encoder.embed_texts([phrase])[0]
    ranked = [vocabulary[at] for at in np.argsort(-closeness)]
    rivals = ranked[0].rivals
    for one in ranked[:_NEAR]:
        if found := re.search(rf"\b{re.escape(one.phrase)}\b", phrase, re.IGNORECASE):
            words = [other.phrase for other in vocabulary if other.rivals == one.rivals and other is not one]
            words = words[:: -(-len(words) // _MOST_RIVALS)]
            swapped = (with_articles(phrase[: found.start()] + word + phrase[found.end() :]) for word in (*words, ""))
            rivals = tuple(" ".join(sentence.split()) or one.rivals[-1] for sentence in swapped)
            break
    return Hypothesis(phrase, f'that match "{phrase}"', f'that do not match "{phrase}"', (phrase,), rivals)


def phrase_candidates(
    hypothesis: Hypothesis, sample: Sample, projection: Projection, encoder: TextEmbedder, fewest: int
) -> Iterator[Candidate]:
    """`sample` is of the proposing half. Of the two sides, only the one that looks weaker there is put forward."""
    labels, counts = np.unique(sample.examples.labels, return_counts=True)
    descriptions = [EmbeddedHypothesis.of(hypothesis, sign, encoder) for sign in (1, -1)]
    scopes: list[int | None] = labels[counts >= fewest].tolist()
    for label in [*scopes, None] if len(labels) > 1 else scopes:
        part = sample.of(label)
        leverage = projection.leverage[slice(None) if label is None else sample.examples.labels == label]
        options = []
        for description in descriptions:
            rule, own = (
                Rule("features", weight=projection.fold(description.direction)),
                part.embeddings @ description.direction,
            )
            scores = left_out(rule.score(part.examples.observed), own, leverage, part.examples.strata)
            cut = best_cut(scores, part.examples, two_kinds=True)
            if cut and (label is not None or not 0 < len(scopes) <= FEW_CLASSES or spans_classes(own, part.examples)):
                options.append((cut.strength, description, replace(rule, threshold=cut.threshold)))
        if options:
            strength, description, rule = max(options, key=lambda option: option[0])
            if label is None or len(scopes) <= FEW_CLASSES or strength >= WORTH_A_TEST:
                yield Candidate(label, "probe", description.clause, rule, description)
