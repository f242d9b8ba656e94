"""The user's own phrase as candidates: for each class, the images that it describes and those that it does not."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import MAX_RIVALS, EmbeddedHypothesis, Hypothesis, with_articles
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.naming.phrases import FEW_CLASSES
from ladder_ray.discover.projection import Projection, hypothesis_slice
from ladder_ray.discover.thresholds import WORTH_A_TEST, spans_classes

_NEAREST = 30  # how many of the closest vocabulary entries are looked for in the phrase (a round number)


def as_hypothesis(phrase: str, vocabulary: Sequence[Hypothesis], encoder: TextEmbedder) -> Hypothesis:
    """Turn a phrase into a hypothesis. Its alternatives are the vocabulary's nearest facet: for night, other light."""
    closeness = encoder.embed_texts([one.sentences[0] for one in vocabulary]) @ encoder.embed_texts([phrase])[0]
    ranked = [vocabulary[at] for at in np.argsort(-closeness)]
    rivals = ranked[0].rivals
    # If the phrase holds a word of the facet, the alternatives replace only that word. Otherwise "a red car" would beat
    # the other colours merely by saying "car".
    for one in ranked[:_NEAREST]:
        if found := re.search(rf"\b{re.escape(one.phrase)}\b", phrase, re.IGNORECASE):
            words = [other.phrase for other in vocabulary if other.rivals == one.rivals and other is not one]
            words = words[:: -(-len(words) // MAX_RIVALS)]
            swapped = (with_articles(phrase[: found.start()] + word + phrase[found.end() :]) for word in (*words, ""))
            rivals = tuple(" ".join(sentence.split()) or one.rivals[-1] for sentence in swapped)
            break
    return Hypothesis(phrase, f'that match "{phrase}"', f'that do not match "{phrase}"', (phrase,), rivals)


def phrase_candidates(
    hypothesis: Hypothesis, sample: Sample, projection: Projection, encoder: TextEmbedder, fewest: int
) -> Iterator[Candidate]:
    """For each class of the proposing half's sample, yield the weaker side: the images that match, or the others."""
    labels, counts = np.unique(sample.examples.labels, return_counts=True)
    descriptions = [EmbeddedHypothesis.of(hypothesis, sign, encoder) for sign in (1, -1)]
    scopes: list[int | None] = labels[counts >= fewest].tolist()
    for label in [*scopes, None] if len(labels) > 1 else scopes:
        part, fitted = sample.of(label), projection.for_class(sample, label)
        must_span, options = label is None and 0 < len(scopes) <= FEW_CLASSES, []
        for description in descriptions:
            found = hypothesis_slice(description.direction, part, fitted)
            if found and (not must_span or spans_classes(part.embeddings @ description.direction, part.examples)):
                options.append((found, description))
        if options:
            found, description = max(options, key=lambda option: option[0].strength)
            if label is None or len(scopes) <= FEW_CLASSES or found.strength >= WORTH_A_TEST:
                yield Candidate(label, "probe", description.clause, found.rule, description)
