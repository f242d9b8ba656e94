"""The user's own phrase as a hypothesis."""

import re
from collections.abc import Sequence

import numpy as np

from ladder_ray.core.hypotheses import MAX_RIVALS, Hypothesis, with_articles
from ladder_ray.core.protocols import TextEmbedder

_NEAREST = 30  # how many of the closest vocabulary entries are looked for in the phrase (a round number)


def as_hypothesis(phrase: str, vocabulary: Sequence[Hypothesis], encoder: TextEmbedder) -> Hypothesis:
    """Turn a phrase into a hypothesis. Its alternatives are the vocabulary's nearest facet: for night, other light."""
    vocabulary = [one for one in vocabulary if not one.is_a_scale]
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
