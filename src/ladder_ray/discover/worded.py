"""LADDER's source of candidates: retrieved sentences, hypotheses, and the slices that their scores give."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import Hypothesis, Wording, directions, from_sentences, plain_sentence
from ladder_ray.core.protocols import LanguageModel, TextEmbedder
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.discover.language import for_any_class, hypothesise
from ladder_ray.discover.naming import Describer, Namer, about_another_class, restates_a_class
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.retrieval import SentenceIndex, right_minus_wrong
from ladder_ray.discover.verification import FEWEST_MEMBERS

_QUOTED = 5
_SPARE = 5  # times the sentences wanted are retrieved, since some are about other classes
FEW_CLASSES = 30  # with more, embedding the vocabulary again for each class would cost too much
Sides = dict[int, list[Hypothesis]]  # by the sign of a slice: 1 for what the wrong images have, -1 for what they lack


class Library:
    """A corpus, embedded and indexed. Each of its sentences can stand as a hypothesis."""

    def __init__(self, entries: Sequence[Hypothesis], encoder: TextEmbedder) -> None:
        self._entries, self._vectors = entries, directions(entries, encoder)
        self._index = SentenceIndex(self._vectors)

    def retrieve(self, difference: Floats, count: int) -> Sides:
        right, wrong = self._index.retrieve(difference, count)
        return {-1: [self._entries[at] for at in right], 1: [self._entries[at] for at in wrong]}


@dataclass(frozen=True)
class Words:
    """All that needs the encoder. `sample` is of the proposing half."""

    classes: Sequence[str]
    sample: Sample
    projection: Projection
    encoder: TextEmbedder
    vocabulary: Callable[[str | None], Sequence[Hypothesis]]
    corpus: Sequence[Hypothesis]  # the user's sentences or a VLM's captions; may be empty
    llm: LanguageModel | None
    settings: DiscoverSettings

    def candidates(self, label: int | None) -> list[Candidate]:
        """For one class or, for None, the classes pooled."""
        sample = self.sample.of(label)
        if len(sample.examples) < self.settings.min_images:
            return []
        leverage = self.projection.leverage[slice(None) if label is None else self.sample.examples.labels == label]
        namer = Namer(sample, self._likeness(sample), self.projection, leverage, self.encoder)
        phrases, retrieved = self._evidence(label)
        sources = [("vocabulary", [*phrases[1], *phrases[-1]], phrases)]
        if self._library and label not in self.suggested:
            sources.append(("corpus", [*retrieved[1], *retrieved[-1]], retrieved))
        if label in self.suggested or self._shared:
            sources.insert(0, ("llm", self.suggested.get(label, self._shared), retrieved))
        candidates = []
        for source, hypotheses, evidence in sources:
            for wording, rule in namer.choose(self._beyond_classes(hypotheses, label), self.settings.candidates):
                quoted = tuple(entry.sentences[0] for entry in evidence[wording.sign][:_QUOTED])
                candidates.append(Candidate(label, source, wording.clause, rule, wording, quoted))
        return candidates

    @cached_property
    def suggested(self) -> dict[int | None, list[Hypothesis]]:
        """All that the LLM makes of the classes that it is asked about: those with the most errors in the sample."""
        if self.llm is None:
            return {}
        labels, errors = self.sample.examples.labels, self.sample.examples.errors
        searched = np.flatnonzero(np.bincount(labels) >= self.settings.min_images)
        worst = searched[np.argsort(-np.bincount(labels, errors)[searched], kind="stable")]
        asked = sorted(worst[: self.settings.asked_classes].tolist())
        sides = [
            (label, [entry.sentences[0] for entry in side[: self.settings.sentences]])
            for label in asked
            for side in filter(None, self._evidence(label)[1].values())
        ]
        answers = hypothesise(self.llm, [(self.classes[label], sentences) for label, sentences in sides])
        found: dict[int | None, list[Hypothesis]] = {label: [] for label in asked}
        for (label, _), hypotheses in zip(sides, answers, strict=True):
            found[label] += hypotheses
        return found

    @cached_property
    def _shared(self) -> list[Hypothesis]:
        """For the other classes, and for all of them pooled, if there were too many to ask about each."""
        some_unasked = len(np.unique(self.sample.examples.labels)) > self.settings.asked_classes
        return for_any_class(chain.from_iterable(self.suggested.values())) if some_unasked else []

    def _evidence(self, label: int | None) -> tuple[Sides, Sides]:
        """The vocabulary's phrases, and what the LLM reads: the corpus's sentences, if there is one."""
        difference, vocabulary = right_minus_wrong(self.sample.of(label)), self._phrases(label)
        # The vocabulary is searched whole: its phrases are never read by a model, so there is nothing to save.
        phrases = Library(vocabulary, self.encoder).retrieve(difference, len(vocabulary))
        return phrases, self._retrieve(self._library, difference, label) if self._library else phrases

    def named(self, subgroups: Sequence[Candidate], label: int) -> list[Candidate]:
        """One class's tested subgroups with the words that describe each best, if any do. A VLM's go first."""
        sample = self.sample.of(label)
        if len(sample.examples) < 2 * FEWEST_MEMBERS or not any(one.tested for one in subgroups):
            return list(subgroups)
        known = self.known(label)
        describer = Describer(sample, self._likeness(sample), self.encoder)
        scores = describer.scores(known)

        def with_words(subgroup: Candidate) -> Candidate:
            members, told = subgroup.rule.holds(sample.examples.observed), subgroup.explanation
            said = [told.wording.hypothesis] if told and told.wording else []
            wording = describer.best(members, said, describer.scores(said))
            if wording is None or wording.sign < 0:
                wording = describer.best(members, known, scores)
            return replace(subgroup, wording=wording, clause=wording.clause) if wording else subgroup

        return [with_words(one) if one.tested else one for one in subgroups]

    def known(self, label: int) -> list[Hypothesis]:
        """The vocabulary and the corpus, as far as they could describe a slice of the class."""
        return self._beyond_classes([*self._phrases(label), *self.corpus], label)

    def embedded(self, explanations: Sequence[Explanation], label: int) -> list[Explanation]:
        """Ready to be checked, unless the answer only names a class, or was given for another subgroup too."""
        counts = Counter(one.difference for one in explanations)
        said = self._beyond_classes(from_sentences(sorted(counts)), label)
        wordings = {one.phrase: Wording.of(one, 1, self.encoder) for one in said if counts[one.phrase] == 1}
        return [replace(one, wording=wordings.get(one.difference)) for one in explanations]

    def class_similarity(self, label: int) -> Floats:
        """The vector whose dot product with features is the projected similarity to the class's name."""
        return self.projection.fold(self._class_vectors[label])

    def _phrases(self, label: int | None) -> Sequence[Hypothesis]:
        return self.vocabulary(self.classes[label] if label is not None and len(self.classes) <= FEW_CLASSES else None)

    def _retrieve(self, corpus: Library, difference: Floats, label: int | None) -> Sides:
        count = self.settings.sentences
        sides = corpus.retrieve(difference, count * _SPARE)
        return {sign: self._beyond_classes(side, label)[:count] for sign, side in sides.items()}

    def _beyond_classes(self, hypotheses: Sequence[Hypothesis], label: int | None) -> list[Hypothesis]:
        """Those that say more than which class an image looks like."""
        names = self._names(label)
        return [
            one
            for one in hypotheses
            if not restates_a_class(one, names)
            and (label is None or not about_another_class(one.phrase, self.classes[label], names))
        ]

    def _names(self, label: int | None) -> list[str]:
        """The classes that a phrase must not restate. Among very many, "grass" may be a class and still a place."""
        few = len(self.classes) <= FEW_CLASSES
        return list(self.classes) if few else [] if label is None else [self.classes[label]]

    def _likeness(self, sample: Sample) -> Floats:
        """How much more each image looks to the encoder like its class than like the nearest other."""
        return margins(sample.embeddings @ self._class_vectors.T, sample.examples.labels)

    @cached_property
    def _class_vectors(self) -> Floats:
        return self.encoder.embed_texts([plain_sentence(name) for name in self.classes])

    @cached_property
    def _library(self) -> Library | None:
        return Library(self.corpus, self.encoder) if self.corpus else None
