"""Candidates from the proposing half: every source, for each class and for the classes pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Half, Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import Hypothesis, directions, plain_sentence
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import LanguageModel, TextEmbedder
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.language import hypothesise
from ladder_ray.discover.measured import column_candidates, property_candidates
from ladder_ray.discover.merging import merge, spans_classes
from ladder_ray.discover.naming import Namer, restates_a_class
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.retrieval import SentenceIndex, right_minus_wrong

_QUOTED = 5
FEW_CLASSES = 30  # with more, embedding the vocabulary again for each class would cost too much


@dataclass(frozen=True)
class Suggestion:
    """What the language model proposed for a class, whether or not it was worth a test."""

    label: int | None
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Proposals:
    candidates: tuple[Candidate, ...]
    suggestions: tuple[Suggestion, ...]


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
class Proposer:
    classes: Sequence[str]
    half: Half
    sample: Sample
    projection: Projection
    encoder: TextEmbedder
    vocabulary: Callable[[str | None], Sequence[Hypothesis]]
    corpus: Sequence[Hypothesis]  # the user's sentences or a VLM's captions; may be empty
    llm: LanguageModel | None
    settings: DiscoverSettings

    def propose(self, progress: Progress) -> Proposals:
        scopes: list[int | None] = [None, *self.half.labels] if len(self.half.labels) > 1 else [*self.half.labels]
        pooled: list[Candidate] = []
        candidates: list[Candidate] = []
        suggestions: list[Suggestion] = []
        for done, label in enumerate(scopes):
            progress.advance(done, len(scopes), "classes")
            examples = self.half.of(label)
            if len(examples) < self.settings.min_images:
                continue
            worded, suggested = self._from_language(label)
            suggestions += [Suggestion(label, hypothesis) for hypothesis in suggested]
            limit = self.settings.candidates
            found = [*column_candidates(examples, label, limit), *worded, *property_candidates(examples, label, limit)]
            if label is None:
                spanning = [one for one in found if spans_classes(one.rule.holds(examples.observed), examples)]
                pooled = merge(spanning, examples)
            else:
                candidates += merge(found, examples, pooled)
        return Proposals((*candidates, *pooled), tuple(suggestions))

    def _from_language(self, label: int | None) -> tuple[list[Candidate], list[Hypothesis]]:
        sample, name = self.sample.of(label), None if label is None else self.classes[label]
        if len(sample.examples) < self.settings.min_images:
            return [], []
        difference, count = right_minus_wrong(sample), self.settings.sentences
        leverage = self.projection.leverage[slice(None) if label is None else self.sample.examples.labels == label]
        namer = Namer(sample, self._likeness(sample), self.projection, leverage, self.encoder)
        # The vocabulary is searched whole: its phrases are never read by a model, so there is nothing to save.
        vocabulary = self.vocabulary(name if len(self.classes) <= FEW_CLASSES else None)
        phrases = Library(vocabulary, self.encoder).retrieve(difference, len(vocabulary))
        sources = [("vocabulary", [*phrases[1], *phrases[-1]], phrases)]
        retrieved = self._library.retrieve(difference, count) if self._library else phrases
        suggested: list[Hypothesis] = []
        if self.llm and label is not None:
            for side in filter(None, retrieved.values()):
                suggested += hypothesise(self.llm, name, [entry.sentences[0] for entry in side[:count]])
            sources.insert(0, ("llm", suggested, retrieved))
        elif self._library:
            sources.append(("corpus", [*retrieved[1], *retrieved[-1]], retrieved))

        candidates = []
        for source, hypotheses, evidence in sources:
            fresh = [hypothesis for hypothesis in hypotheses if not restates_a_class(hypothesis, self._names(label))]
            for wording, rule in namer.choose(fresh, self.settings.candidates):
                quoted = tuple(entry.sentences[0] for entry in evidence[wording.sign][:_QUOTED])
                candidates.append(Candidate(label, source, wording.clause, rule, wording, quoted))
        return candidates, suggested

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
