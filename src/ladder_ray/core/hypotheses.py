"""An attribute that might explain a classifier's errors, in words that an encoder can look for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, unit
from ladder_ray.core.classes import UNNAMED
from ladder_ray.core.protocols import TextEmbedder

_FEWEST_RIVALS = 4
_CORPUS_RIVALS = 30
_FILLER = {"a", "an", "the", "of", "and", "in", "on", "with", "photo", "image", "picture"}


@dataclass(frozen=True)
class Hypothesis:
    phrase: str  # "white"
    holds: str  # "where the cat is white": completes "cat images ..."
    lacks: str  # "where the cat is not white"
    sentences: tuple[str, ...]  # what the encoder reads for it
    rivals: tuple[str, ...]  # like sentences about something else, and last a bare one that claims nothing
    region: Literal["centre", "edge"] | None = None  # of a colour: where in the picture the words put it


@dataclass(frozen=True)
class EmbeddedHypothesis:
    """A hypothesis as the name of a slice, embedded so that images can be held to it."""

    hypothesis: Hypothesis
    sign: int  # 1 where the slice has the attribute, -1 where it lacks it
    direction: Floats  # (embedding,), signed so that the slice scores high
    contenders: Floats  # (1 + rivals, embedding): the hypothesis's own sentence, then the others

    @classmethod
    def of(cls, hypothesis: Hypothesis, sign: int, encoder: TextEmbedder) -> "EmbeddedHypothesis":
        own = unit(encoder.embed_texts(hypothesis.sentences).mean(axis=0))
        *rivals, bare = hypothesis.rivals
        others = encoder.embed_texts([*(one for one in rivals if one not in hypothesis.sentences), bare])
        return cls(hypothesis, sign, sign * directions([hypothesis], encoder)[0], np.vstack([own, others]))

    @property
    def clause(self) -> str:
        return self.hypothesis.holds if self.sign > 0 else self.hypothesis.lacks

    def is_true_of(self, embeddings: Floats) -> Bools | None:
        """Whether the clause describes each image; None if there are too few rivals to tell. (n, embedding) -> (n,)

        A score only orders images, and some image is always the most like a map. An image has the attribute when
        few of the rivals describe it better.
        """
        rivals = len(self.contenders) - 1
        if rivals < _FEWEST_RIVALS:
            return None
        similarity = embeddings @ self.contenders.T
        better = (similarity[:, 1:] > similarity[:, :1]).sum(axis=1)
        return np.asarray((better <= min(rivals / 3, 1.3 * math.sqrt(rivals))) == (self.sign > 0))


def directions(hypotheses: Sequence[Hypothesis], encoder: TextEmbedder) -> Floats:
    """Each hypothesis's mean sentence less its mean rival, which cancels the wording that they share.

    n hypotheses -> (n, embedding), each of length 1
    """
    sets = dict.fromkeys(texts for hypothesis in hypotheses for texts in (hypothesis.sentences, hypothesis.rivals))
    distinct = list(dict.fromkeys(text for texts in sets for text in texts))
    embedded = dict(zip(distinct, encoder.embed_texts(distinct), strict=True))
    means = {texts: np.mean([embedded[text] for text in texts], axis=0) for texts in sets}
    return unit(np.stack([means[hypothesis.sentences] - means[hypothesis.rivals] for hypothesis in hypotheses]))


def subject(class_name: str | None) -> str:
    """A class as a sentence would say it; any class, for None."""
    nameless = class_name is None or class_name.isdigit() or class_name in UNNAMED
    return "subject" if nameless else str(class_name).replace("_", " ")


def plain_sentence(class_name: str | None) -> str:
    return with_articles(f"a photo of a {subject(class_name)}")


@lru_cache(maxsize=2**14)
def stems(text: str) -> frozenset[str]:
    """The words of a phrase that carry meaning, singular or plural alike."""
    words = re.findall(r"[^\W_]+", text.casefold())
    return frozenset(word.removesuffix("s") for word in words if word not in _FILLER)


def with_articles(text: str) -> str:
    """Turns "a orange cat" into "an orange cat"."""
    return re.sub(r"\ba (?=[aeio])", "an ", text)


def from_sentences(sentences: Sequence[str]) -> list[Hypothesis]:
    """Each sentence of a corpus as a hypothesis, set against a spread of the others."""
    spread = tuple(sentences[:: max(1, len(sentences) // _CORPUS_RIVALS)][:_CORPUS_RIVALS])
    rivals = (*spread, "a photo") if len(spread) > _FEWEST_RIVALS else ("a photo",)
    return [
        Hypothesis(text, f'that resemble "{text}"', f'that do not resemble "{text}"', (text,), rivals)
        for text in sentences
    ]
