"""LADDER's discovery (sections 2.1 and 2.2): retrieve sentences, form hypotheses, and threshold their scores."""

from collections.abc import Mapping, Sequence
from itertools import chain

import faiss
import numpy as np

from ladder_ray.core.arrays import Floats, centre_within, rows_by
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import Hypothesis, directions
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate, Proposals, Suggestion
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.selection import HypothesisSelector
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.prompts import for_any_class, hypothesise

_MIN_WRONG = 10  # the mean of a few errors is mostly noise, so near misses fill the wrong side up to this number
_QUOTED = 5  # how many retrieved sentences the report shows for a slice
_OVERFETCH = 5  # this many times the wanted sentences are retrieved, since those about other classes are dropped
Sides = dict[int, list[Hypothesis]]  # by the sign of a slice: 1 for what the wrong images have, -1 for what they lack


def mean_embedding_difference(sample: Sample) -> Floats:
    """Compute Delta^I (LADDER, section 2.1): the right images' mean embedding minus the wrong images'.

    Unlike the paper, we take the encoder's own embeddings, centred within classes. (n, embedding) -> (embedding,)
    """
    examples = sample.examples
    wrong = np.zeros(len(examples), bool)
    for rows in rows_by(examples.labels):
        count = max(int(examples.errors[rows].sum()), min(_MIN_WRONG, len(rows) // 4))
        wrong[rows[np.argsort(examples.margins[rows], kind="stable")[:count]]] = True
    if wrong.all() or not wrong.any():
        return np.zeros(sample.embeddings.shape[1])
    centred = centre_within(sample.embeddings, examples.labels)
    return np.asarray(centred[~wrong].mean(axis=0) - centred[wrong].mean(axis=0))


def retrieve_sentences(difference: Floats, vectors: Floats, entries: Sequence[Hypothesis], count: int) -> Sides:
    """Retrieve topK (LADDER, section 2.1) for the difference and its negative. (embedding,), (entries, embedding)"""
    queries = np.stack([difference, -difference]).astype(np.float32)
    scores, found = faiss.knn(queries, vectors, min(count, len(entries)), faiss.METRIC_INNER_PRODUCT)
    return {sign: [entries[at] for at in found[row][scores[row] > 0]] for row, sign in enumerate((-1, 1))}


class Retriever:
    """Retrieves the phrases and sentences that tell a class's wrong images from its right ones."""

    def __init__(self, phrases: PhraseBank, sample: Sample, count: int) -> None:
        self._phrases, self._sample, self._count = phrases, sample, count
        self._corpus = directions(phrases.corpus, phrases.encoder).astype(np.float32) if phrases.corpus else None

    def from_vocabulary(self, label: int | None) -> Sides:
        """Rank the whole vocabulary, which is short."""
        entries, difference = self._phrases.vocabulary_for(label), mean_embedding_difference(self._sample.of(label))
        return retrieve_sentences(difference, directions(entries, self._phrases.encoder), entries, len(entries))

    def from_corpus(self, label: int | None) -> Sides:
        """Retrieve from the corpus, or from the vocabulary if there is no corpus."""
        if self._corpus is None:
            return self.from_vocabulary(label)
        difference = mean_embedding_difference(self._sample.of(label))
        sides = retrieve_sentences(difference, self._corpus, self._phrases.corpus, self._count * _OVERFETCH)
        return {sign: self._phrases.beyond_classes(side, label)[: self._count] for sign, side in sides.items()}


def propose_from_language(
    labels: Sequence[int],
    sample: Sample,
    projection: Projection,
    phrases: PhraseBank,
    llm: LanguageModel | None,
    settings: DiscoverSettings,
    progress: Progress,
) -> Proposals:
    """Run LADDER's algorithm 1, lines 5 to 17, on the proposing half's sample: for each class, and for all pooled."""
    retriever, candidates = Retriever(phrases, sample, settings.sentences), list[Candidate]()
    suggested = _ask_llm(llm, retriever, sample, phrases.classes, settings) if llm else {}
    some_unasked = len(np.unique(sample.examples.labels)) > settings.asked_classes
    shared = for_any_class(chain.from_iterable(suggested.values())) if some_unasked else []
    scopes: list[int | None] = [None, *labels] if len(labels) > 1 else [*labels]
    for done, label in enumerate(scopes):
        progress.advance(done, len(scopes), "classes")
        if len((own := sample.of(label)).examples) < settings.min_images:
            continue
        selector, fitted = HypothesisSelector(own, phrases), projection.for_class(sample, label)
        ranked = retriever.from_vocabulary(label)
        retrieved = retriever.from_corpus(label) if phrases.corpus else ranked
        sources = [("vocabulary", [*ranked[1], *ranked[-1]], ranked)]
        if phrases.corpus and label not in suggested:
            sources.append(("corpus", [*retrieved[1], *retrieved[-1]], retrieved))
        if label in suggested or shared:
            sources.insert(0, ("llm", suggested.get(label, shared), retrieved))
        for source, hypotheses, evidence in sources:
            for description, rule in selector.select(hypotheses, label, fitted, settings.candidates):
                quoted = tuple(entry.sentences[0] for entry in evidence[description.sign][:_QUOTED])
                candidates.append(Candidate(label, source, description.clause, rule, description, quoted))
    suggestions = (Suggestion(label, one) for label, hypotheses in suggested.items() for one in hypotheses)
    return Proposals(tuple(candidates), tuple(suggestions))


def _ask_llm(
    llm: LanguageModel, retriever: Retriever, sample: Sample, classes: Sequence[str], settings: DiscoverSettings
) -> Mapping[int | None, list[Hypothesis]]:
    """Ask the LLM for hypotheses about the classes with the most errors in the sample, and return them by class."""
    labels, errors = sample.examples.labels, sample.examples.errors
    searched = np.flatnonzero(np.bincount(labels) >= settings.min_images)
    worst = searched[np.argsort(-np.bincount(labels, errors)[searched], kind="stable")]
    asked = sorted(worst[: settings.asked_classes].tolist())
    sides = [
        (label, [entry.sentences[0] for entry in side[: settings.sentences]])
        for label in asked
        for side in filter(None, retriever.from_corpus(label).values())
    ]
    answers = hypothesise(llm, [(classes[label], sentences) for label, sentences in sides])
    found: dict[int | None, list[Hypothesis]] = {label: [] for label in asked}
    for (label, _), hypotheses in zip(sides, answers, strict=True):
        found[label] += hypotheses
    return found
