"""The phrases that may name an attribute, and the encoder that reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import Hypothesis, directions, photo_of, plain_sentence, stems, with_articles
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.splits import FEW_CLASSES

_SUBJECTS = ("animal", "object", "car", "person")  # their mean finds an attribute as well as the class's own name does
_MOST_SENTENCES = 1000  # of a corpus that are tested, since each costs time and lowers the power of the others
_SUBJECT = re.compile(r"^(a photo of an? (?:[\w -]+ )?)subject\b")


@dataclass(frozen=True)
class PhraseBank:
    """The built-in vocabulary and the corpus. It is a `TextEmbedder` that knows what "subject" stands for."""

    classes: Sequence[str]
    encoder: TextEmbedder
    vocabulary: Sequence[Hypothesis]
    corpus: Sequence[Hypothesis] = ()  # the user's sentences, or a VLM's captions
    quoted: Sequence[Hypothesis] = ()  # those that an LLM may read
    nouns: Sequence[str] = ()  # kinds of thing, the commonest words first

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Read "a photo of a black subject" as the mean of "a photo of a black animal", "... black car" and so on."""
        worded = [[text] if not _SUBJECT.match(text) else [_about(text, noun) for noun in _SUBJECTS] for text in texts]
        embedded = self.encoder.embed_texts([text for some in worded for text in some])
        return unit(np.add.reduceat(embedded, np.cumsum([0, *map(len, worded)])[:-1]))

    @cached_property
    def noun_embeddings(self) -> Floats:
        """-> (nouns, embedding)"""
        return self.encoder.embed_texts([*map(photo_of, self.nouns)])

    @cached_property
    def centred_nouns(self) -> Floats:
        """Without the wording that they share, so that a cosine says how alike two meanings are."""
        return unit(self.noun_embeddings - self.noun_embeddings.mean(axis=0))

    def embed_all(self) -> None:
        """So that the encoder's cache holds them."""
        if phrases := [*self.vocabulary, *self.corpus, *self.quoted]:
            directions(phrases, self)
        if self.nouns:
            _ = self.noun_embeddings

    def fixed(self, sample: Sample) -> list[Hypothesis]:
        """The phrases that are tested whatever the errors are. Of a large corpus, those whose scores vary most."""
        corpus = self.corpus
        if len(corpus) > _MOST_SENTENCES:
            towards = directions(corpus, self)
            spread = (towards @ np.cov(sample.embeddings.T) * towards).sum(axis=1)
            corpus = [corpus[at] for at in np.sort(np.argsort(-spread, kind="stable")[:_MOST_SENTENCES])]
        built_in = [hypothesis for hypothesis in self.vocabulary if not hypothesis.has_a_measure]
        return self.beyond_classes([*built_in, *corpus], None)

    def beyond_classes(self, hypotheses: Sequence[Hypothesis], label: int | None) -> list[Hypothesis]:
        """Drop the hypotheses that only say which class an image looks like."""
        # Among very many classes only the image's own counts, since "grass" may be a class and still a place.
        names = self.classes if len(self.classes) <= FEW_CLASSES else [] if label is None else [self.classes[label]]
        kept = [one for one in hypotheses if not restates_a_class(one, names)]
        return [one for one in kept if label is None or not about_another_class(one.phrase, self.classes[label], names)]

    def class_similarity(self, sample: Sample) -> Floats:
        """Return each image's similarity to its class name, minus that to the closest other class name. -> (n,)"""
        return margins(sample.embeddings @ self.class_embeddings.T, sample.examples.labels)

    @cached_property
    def class_embeddings(self) -> Floats:
        """The text embedding of a plain sentence about each class. -> (classes, embedding)"""
        return self.encoder.embed_texts([plain_sentence(name) for name in self.classes])


def is_about_the_subject(sentence: str) -> bool:
    return bool(_SUBJECT.match(sentence))


def _about(sentence: str, noun: str) -> str:
    return with_articles(_SUBJECT.sub(lambda found: found[1] + noun, sentence))


def restates_a_class(hypothesis: Hypothesis, classes: Sequence[str]) -> bool:
    """Return whether the phrase is only a class name. "dogs" is no finding about dogs, nor about cats."""
    return any(stems(hypothesis.phrase) <= stems(name) for name in classes)


def about_another_class(sentence: str, class_name: str, classes: Sequence[str]) -> bool:
    """Return whether the sentence names another class but not this one, which would only restate the error."""
    words = stems(sentence)
    return not stems(class_name) <= words and any(stems(name) <= words for name in classes if stems(name))
