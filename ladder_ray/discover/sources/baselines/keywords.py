"""B2T (Kim et al., 2024): keywords from the captions of a class's errors, scored by the encoder.

An error's captions are the sentences nearest to it: of the corpus if there is one, else of the vocabulary.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, directions, from_sentences
from ladder_ray.core.scorers import Linear
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.discover.cuts import best_cut
from ladder_ray.discover.naming.phrases import PhraseBank, restates_a_class
from ladder_ray.discover.projection import Projection

_KEYWORDS, _CAPTIONS = 20, 5  # keywords scored for a class, and sentences taken as an error's captions (round numbers)


def bias_to_text(
    label: int, sample: Sample, projection: Projection, phrases: PhraseBank, settings: DiscoverSettings
) -> list[Slice]:
    """Propose candidates for one class. `sample` is of the half of val that proposes."""
    sample = sample.of(label)
    errors = sample.examples.errors
    if len(errors) < settings.min_images or errors.all() or not errors.any():
        return []
    if not (keywords := _keywords(phrases, sample.embeddings[errors], label)):
        return []
    scores = keyword_scores(sample.embeddings @ directions(keywords, phrases).T, errors)
    candidates: list[Slice] = []
    for at in np.argsort(-scores, kind="stable")[: min(settings.candidates, np.count_nonzero(scores > 0))]:
        description = EmbeddedHypothesis.of(keywords[at], phrases)
        scorer, examples = Linear(weights=projection.fold(description.direction)), sample.examples
        shown = sample.embeddings @ description.direction
        if (threshold := best_cut(scorer(examples.observed), shown, examples.strata)) is not None:
            attribute = Attribute("b2t", description.clause, scorer.raised(threshold), description=description)
            candidates.append(Slice(replace(attribute, subgroup=len(candidates) + 1), label))
    return candidates


def keyword_scores(similarities: Floats, errors: Bools) -> Floats:
    """Each keyword's mean similarity to the wrong images, less that to the right ones. (n, keywords) -> (keywords,)"""
    return np.asarray(similarities[errors].mean(axis=0) - similarities[~errors].mean(axis=0))


def _keywords(phrases: PhraseBank, errors: Floats, label: int) -> Sequence[Hypothesis]:
    entries = phrases.corpus or phrases.beyond_classes(phrases.vocabulary, label)
    nearest = np.argsort(-errors @ directions(entries, phrases).T, axis=1, kind="stable")[:, :_CAPTIONS]
    captions = [entries[at] for at in nearest.ravel().tolist()]
    if not phrases.corpus:  # a phrase of the vocabulary is a keyword already
        return [phrase for phrase, _ in Counter(captions).most_common(_KEYWORDS)]
    terms = CountVectorizer(stop_words="english", ngram_range=(1, 2)).build_analyzer()
    counts = Counter(term for caption in captions for term in terms(caption.phrase))
    common = from_sentences([term for term, _ in counts.most_common()])
    return [one for one in common if not restates_a_class(one, [phrases.classes[label]])][:_KEYWORDS]
