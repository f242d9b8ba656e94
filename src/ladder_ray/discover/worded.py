"""LADDER's source of candidates: retrieved sentences, hypotheses, and the slices that their scores give."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import Hypothesis, Wording, directions, from_sentences, plain_sentence
from ladder_ray.core.protocols import LanguageModel, TextEmbedder
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.discover.language import hypothesise
from ladder_ray.discover.naming import Namer, about_another_class, best_wording, restates_a_class
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.retrieval import SentenceIndex, right_minus_wrong

_QUOTED = 5
_SPARE = 5  # times the sentences wanted are retrieved, since some are about other classes
FEW_CLASSES = 30  # with more, embedding the vocabulary again for each class would cost too much


class Library:
    """A corpus, embedded and indexed. Each of its sentences can stand as a hypothesis."""

    def __init__(self, entries: Sequence[Hypothesis], encoder: TextEmbedder) -> None:
        self._entries, self._vectors = entries, directions(entries, encoder)
        self._index = SentenceIndex(self._vectors)

    def retrieve(self, difference: Floats, count: int) -> dict[int, list[Hypothesis]]:
        """By the sign of a slice: 1 for what the wrong images have, -1 for what they lack."""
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

    def candidates(self, label: int | None) -> tuple[list[Candidate], list[Hypothesis]]:
        """For one class or, for None, the classes pooled; and all that the LLM suggested."""
        sample, name = self.sample.of(label), None if label is None else self.classes[label]
        if len(sample.examples) < self.settings.min_images:
            return [], []
        difference, count = right_minus_wrong(sample), self.settings.sentences
        leverage = self.projection.leverage[slice(None) if label is None else self.sample.examples.labels == label]
        namer = Namer(sample, self._likeness(sample), self.projection, leverage, self.encoder)
        # The vocabulary is searched whole: its phrases are never read by a model, so there is nothing to save.
        vocabulary = self._phrases(label)
        phrases = Library(vocabulary, self.encoder).retrieve(difference, len(vocabulary))
        sources = [("vocabulary", [*phrases[1], *phrases[-1]], phrases)]
        retrieved = self._retrieve(self._library, difference, label) if self._library else phrases
        suggested: list[Hypothesis] = []
        if self.llm and label is not None:
            for side in filter(None, retrieved.values()):
                suggested += hypothesise(self.llm, name, [entry.sentences[0] for entry in side[:count]])
            sources.insert(0, ("llm", suggested, retrieved))
        elif self._library:
            sources.append(("corpus", [*retrieved[1], *retrieved[-1]], retrieved))

        candidates = []
        for source, hypotheses, evidence in sources:
            for wording, rule in namer.choose(self._beyond_classes(hypotheses, label), self.settings.candidates):
                quoted = tuple(entry.sentences[0] for entry in evidence[wording.sign][:_QUOTED])
                candidates.append(Candidate(label, source, wording.clause, rule, wording, quoted))
        return candidates, suggested

    def named(self, subgroup: Candidate) -> Candidate:
        """With the words that describe it best, if any do. A VLM's explanation goes first."""
        sample, told = self.sample.of(subgroup.label), subgroup.explanation.wording if subgroup.explanation else None
        best = partial(best_wording, subgroup.rule.holds(sample.examples.observed), sample, self._likeness(sample))
        wording = best([told.hypothesis] if told else [], self.encoder)
        if wording is None or wording.sign < 0:
            known = self._beyond_classes([*self._phrases(subgroup.label), *self.corpus], subgroup.label)
            wording = best(known, self.encoder)
        return replace(subgroup, wording=wording, clause=wording.clause) if wording else subgroup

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

    def _retrieve(self, corpus: Library, difference: Floats, label: int | None) -> dict[int, list[Hypothesis]]:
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
