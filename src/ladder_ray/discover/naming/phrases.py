"""The phrases that may name a slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import Hypothesis, plain_sentence, stems
from ladder_ray.core.protocols import TextEmbedder

FEW_CLASSES = 30  # with more, embedding the vocabulary again for each class would cost too much


@dataclass(frozen=True)
class PhraseBank:
    """The built-in vocabulary and the corpus, with the encoder that embeds them. A label of None means any class."""

    classes: Sequence[str]
    encoder: TextEmbedder
    vocabulary: Callable[[str | None], Sequence[Hypothesis]]  # worded for the class of that name
    corpus: Sequence[Hypothesis] = ()  # the user's sentences, or a VLM's captions

    def vocabulary_for(self, label: int | None) -> Sequence[Hypothesis]:
        return self.vocabulary(self.classes[label] if label is not None and len(self.classes) <= FEW_CLASSES else None)

    def all_for(self, label: int) -> list[Hypothesis]:
        """Every phrase of the vocabulary and the corpus that could describe a slice of the class."""
        return self.beyond_classes([*self.vocabulary_for(label), *self.corpus], label)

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


def restates_a_class(hypothesis: Hypothesis, classes: Sequence[str]) -> bool:
    """Return whether the phrase is only a class name. "dogs" is no finding about dogs, nor about cats."""
    return any(stems(hypothesis.phrase) <= stems(name) for name in classes)


def about_another_class(sentence: str, class_name: str, classes: Sequence[str]) -> bool:
    """Return whether the sentence names another class but not this one, which would only restate the error."""
    words = stems(sentence)
    return not stems(class_name) <= words and any(stems(name) <= words for name in classes if stems(name))
