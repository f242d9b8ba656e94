"""LADDER's discovery (sections 2.1 and 2.2): retrieve sentences, and have a language model form hypotheses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within, rows_by
from ladder_ray.core.examples import Examples, Sample
from ladder_ray.core.hypotheses import Hypothesis, directions
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Suggestion
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.prompts import hypothesise
from ladder_ray.discover.sources.phrases import Phrase
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val

_MIN_WRONG = 10  # the mean of a few errors is mostly noise, so near misses fill the wrong side up to this number
_QUOTED = 5  # how many retrieved sentences the report shows for a slice
_OVERFETCH = 5  # this many times the wanted sentences are retrieved, since those about other classes are dropped
_Retrieved = dict[
    int, list[Hypothesis]
]  # by the sign of a slice: 1 for what the wrong images have, -1 for what they lack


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


def retrieve_sentences(difference: Floats, vectors: Floats, entries: Sequence[Hypothesis], count: int) -> _Retrieved:
    """Retrieve topK (LADDER, section 2.1) for the difference and its negative. (embedding,), (entries, embedding)"""
    scores = vectors @ difference.astype(vectors.dtype)
    ascending = np.argsort(scores, kind="stable")
    ends = {-1: ascending[::-1][:count], 1: ascending[:count]}
    return {sign: [entries[at] for at in end if sign * scores[at] < 0] for sign, end in ends.items()}


class Retriever:
    """Retrieves the sentences that tell a class's wrong images from its right ones: of the corpus, if there is one."""

    def __init__(self, bank: PhraseBank, count: int) -> None:
        self._bank, self._count, self._entries = bank, count, bank.quoted or bank.vocabulary
        self._vectors = directions(self._entries, bank).astype(np.float32)

    def __call__(self, sample: Sample, label: int) -> list[list[str]]:
        difference = mean_embedding_difference(sample.of(label))
        sides = retrieve_sentences(difference, self._vectors, self._entries, self._count * _OVERFETCH).values()
        kept = (self._bank.beyond_classes(side, label)[: self._count] for side in sides)
        return [[entry.sentences[0] for entry in side] for side in kept if side]


@dataclass(frozen=True)
class SuggestedPhrase(Phrase):
    suggestion: Suggestion
    retrieved: tuple[str, ...]
    unread: Bools  # the half of the sample that the LLM was not led by

    def held_out(self, examples: Examples) -> Bools:
        return self.unread

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        cut = super().cut(examples, difficulty)
        return cut and replace(cut, attribute=replace(cut.attribute, retrieved=self.retrieved))


def propose(val: Val) -> Iterator[Proposal]:
    """Ask the LLM for hypotheses (LADDER's algorithm 1, lines 5 to 12).

    It is led by the errors, so it reads each half of the sample in turn, and is tested on the other half.
    """
    words = val.words
    if not (words and words.llm and words.fitter and (words.bank.quoted or words.bank.vocabulary)):
        return
    for read in (~words.in_second_half, words.in_second_half):
        asked = _ask_llm(words.llm, words.sample.take(np.flatnonzero(read)), words.bank, val.settings.discover)
        readings = Readings.of([suggestion.hypothesis for suggestion, _ in asked], words.sample, words.bank)
        for column, (suggestion, retrieved) in enumerate(asked):
            yield SuggestedPhrase("llm", readings, column, words.fitter, suggestion, retrieved, ~read)


def _ask_llm(
    llm: LanguageModel, sample: Sample, bank: PhraseBank, settings: DiscoverSettings
) -> list[tuple[Suggestion, tuple[str, ...]]]:
    """Ask about the classes with the most errors. Return each suggestion with the first sentences that led to it."""
    labels, errors, retrieve = sample.examples.labels, sample.examples.errors, Retriever(bank, settings.sentences)
    searched = np.flatnonzero(2 * np.bincount(labels) >= settings.min_images)
    worst = searched[np.argsort(-np.bincount(labels, errors)[searched], kind="stable")]
    asked = sorted(worst[: settings.asked_classes].tolist())
    sides = [(label, side) for label in asked for side in retrieve(sample, label)]
    answers = hypothesise(llm, [(bank.classes[label], sentences) for label, sentences in sides])
    return [
        (Suggestion(label, one), tuple(sentences[:_QUOTED]))
        for (label, sentences), hypotheses in zip(sides, answers, strict=True)
        for one in bank.beyond_classes(hypotheses, label)
    ]
