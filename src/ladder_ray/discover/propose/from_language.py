"""LADDER's candidates (sections 2.1 and 2.2): retrieve sentences, form hypotheses, and cut their scores into slices."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import Hypothesis, directions
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate, Proposals, Suggestion
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.selection import Namer
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.prompts import for_any_class, hypothesise
from ladder_ray.discover.propose.retrieval import SentenceIndex, right_minus_wrong

_QUOTED = 5  # retrieved sentences that the report shows for a slice
_SPARE = 5  # times the sentences wanted are retrieved, since some are about other classes
Sides = dict[int, list[Hypothesis]]  # by the sign of a slice: 1 for what the wrong images have, -1 for what they lack


class Retriever:
    """Retrieves the phrases and sentences that tell a class's wrong images from its right ones."""

    def __init__(self, phrases: PhraseBank, sample: Sample, count: int) -> None:
        self._phrases, self._sample, self._count = phrases, sample, count
        self._corpus = SentenceIndex(directions(phrases.corpus, phrases.encoder)) if phrases.corpus else None

    def from_vocabulary(self, label: int | None) -> Sides:
        """The whole vocabulary is ranked: it is short, so there is nothing to save."""
        entries = self._phrases.vocabulary_for(label)
        return self._search(SentenceIndex(directions(entries, self._phrases.encoder)), entries, label, len(entries))

    def from_corpus(self, label: int | None) -> Sides:
        """Without a corpus, the vocabulary stands in for it."""
        if self._corpus is None:
            return self.from_vocabulary(label)
        sides = self._search(self._corpus, self._phrases.corpus, label, self._count * _SPARE)
        return {sign: self._phrases.beyond_classes(side, label)[: self._count] for sign, side in sides.items()}

    def _search(self, index: SentenceIndex, entries: Sequence[Hypothesis], label: int | None, count: int) -> Sides:
        right, wrong = index.retrieve(right_minus_wrong(self._sample.of(label)), count)
        return {-1: [entries[at] for at in right], 1: [entries[at] for at in wrong]}


def propose_from_language(
    labels: Sequence[int],
    sample: Sample,
    projection: Projection,
    phrases: PhraseBank,
    llm: LanguageModel | None,
    settings: DiscoverSettings,
    progress: Progress,
) -> Proposals:
    """Candidates for each of the classes `labels`, and for all of them pooled. `sample` is of the proposing half."""
    retriever, candidates = Retriever(phrases, sample, settings.sentences), list[Candidate]()
    suggested = ask_llm(llm, retriever, sample, phrases.classes, settings) if llm else {}
    some_unasked = len(np.unique(sample.examples.labels)) > settings.asked_classes
    shared = for_any_class(chain.from_iterable(suggested.values())) if some_unasked else []
    scopes: list[int | None] = [None, *labels] if len(labels) > 1 else [*labels]
    for done, label in enumerate(scopes):
        progress.advance(done, len(scopes), "classes")
        if len((own := sample.of(label)).examples) < settings.min_images:
            continue
        leverage = projection.leverage[slice(None) if label is None else sample.examples.labels == label]
        namer = Namer(own, phrases.class_likeness(own), projection, leverage, phrases.encoder)
        ranked = retriever.from_vocabulary(label)
        retrieved = retriever.from_corpus(label) if phrases.corpus else ranked
        sources = [("vocabulary", [*ranked[1], *ranked[-1]], ranked)]
        if phrases.corpus and label not in suggested:
            sources.append(("corpus", [*retrieved[1], *retrieved[-1]], retrieved))
        if label in suggested or shared:
            sources.insert(0, ("llm", suggested.get(label, shared), retrieved))
        for source, hypotheses, evidence in sources:
            for description, rule in namer.choose(phrases.beyond_classes(hypotheses, label), settings.candidates):
                quoted = tuple(entry.sentences[0] for entry in evidence[description.sign][:_QUOTED])
                candidates.append(Candidate(label, source, description.clause, rule, description, quoted))
    suggestions = (Suggestion(label, one) for label, hypotheses in suggested.items() for one in hypotheses)
    return Proposals(tuple(candidates), tuple(suggestions))


def ask_llm(
    llm: LanguageModel, retriever: Retriever, sample: Sample, classes: Sequence[str], settings: DiscoverSettings
) -> Mapping[int | None, list[Hypothesis]]:
    """The LLM's hypotheses, by class. It is asked about the classes with the most errors in the sample."""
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
