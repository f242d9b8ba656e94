"""An attribute that might explain a classifier's errors, in words that an encoder can look for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.classes import UNNAMED
from ladder_ray.core.protocols import TextEmbedder

# A hypothesis is ranked among alternative sentences. Too few give no useful rank, and each one has to be embedded.
MIN_RIVALS, MAX_RIVALS = 4, 30
QUOTING = 'resemble "'  # comes before a corpus's sentence in a name
_STOP_WORDS = {"a", "an", "the", "of", "and", "in", "on", "with", "photo", "image", "picture"}


@dataclass(frozen=True)
class Hypothesis:
    phrase: str  # "white"
    holds: str  # "where the cat is white": completes "cat images ..."
    lacks: str  # "where the cat is not white"
    sentences: tuple[str, ...]  # the test sentences that the encoder embeds, T_H in LADDER
    rivals: tuple[str, ...]  # similar sentences about other attributes, then a neutral one such as "a photo"
    region: Literal["centre", "edge"] | None = None  # for a colour, the part of the picture that should have it
    background: bool = True  # whether it may be about what is around the subject
    names_a_lack: bool = True  # whether `lacks` says enough of some images to be their name
    has_a_measure: bool = False  # an audit then goes by that, since an encoder takes clutter for blur
    is_a_scale: bool = False  # its rivals then all describe its opposite, and none is neutral


@dataclass(frozen=True)
class EmbeddedHypothesis:
    """A hypothesis that names a slice, with the direction that the slice's embeddings lie in."""

    hypothesis: Hypothesis
    sign: int  # 1 where the slice has the attribute, -1 where it lacks it
    direction: Floats  # (embedding,), signed so that the slice scores high

    @classmethod
    def of(cls, hypothesis: Hypothesis, encoder: TextEmbedder) -> "EmbeddedHypothesis":
        return cls(hypothesis, 1, directions([hypothesis], encoder)[0])

    def opposite(self) -> "EmbeddedHypothesis":
        return EmbeddedHypothesis(self.hypothesis, -self.sign, -self.direction)

    @property
    def clause(self) -> str:
        return self.hypothesis.holds if self.sign > 0 else self.hypothesis.lacks


def directions(hypotheses: Sequence[Hypothesis], encoder: TextEmbedder) -> Floats:
    """Compute Psi^T(T_H), the mean embedding of each hypothesis's sentences (LADDER, section 2.2).

    Unlike the paper, we subtract the mean embedding of the alternative sentences, which cancels the wording that they
    share. n hypotheses -> (n, embedding), each of length 1
    """
    sets = dict.fromkeys(texts for hypothesis in hypotheses for texts in (hypothesis.sentences, hypothesis.rivals))
    distinct = list(dict.fromkeys(text for texts in sets for text in texts))
    embedded = dict(zip(distinct, encoder.embed_texts(distinct), strict=True))
    means = {texts: np.mean([embedded[text] for text in texts], axis=0) for texts in sets}
    return unit(np.stack([means[hypothesis.sentences] - means[hypothesis.rivals] for hypothesis in hypotheses]))


def either(first: Hypothesis, second: Hypothesis) -> Hypothesis | None:
    """Join two phrases with "or", if they are of one facet and so are worded alike."""
    if first.rivals != second.rivals or not first.holds.endswith(first.phrase):
        return None
    phrase, holds = f"{first.phrase} or {second.phrase}", f"{first.holds} or {second.phrase}"
    lacks = f"{first.lacks} or {second.phrase}" if first.lacks.endswith(first.phrase) else f"not {holds}"
    return replace(first, phrase=phrase, holds=holds, lacks=lacks, sentences=first.sentences + second.sentences)


def subject(class_name: str | None) -> str:
    """Return the class name as it reads in a sentence, or "subject" for None and for a class without a name."""
    unnamed = class_name is None or class_name.isdigit() or class_name in UNNAMED
    return "subject" if unnamed else str(class_name).replace("_", " ")


def photo_of(noun: str) -> str:
    return f"a photo of {noun}"


def plain_sentence(class_name: str | None) -> str:
    return with_articles(f"a photo of a {subject(class_name)}")


@lru_cache(maxsize=2**14)
def stems(text: str) -> frozenset[str]:
    """Return the content words of a phrase, in lower case and without a plural "s"."""
    words = re.findall(r"[^\W_]+", text.casefold())
    return frozenset(word.removesuffix("s") for word in words if word not in _STOP_WORDS)


def with_articles(text: str) -> str:
    """Turns "a orange cat" into "an orange cat"."""
    return re.sub(r"\ba (?=[aeio])", "an ", text)


def from_sentences(sentences: Sequence[str]) -> list[Hypothesis]:
    """Turn each sentence of a corpus into a hypothesis, with evenly spaced sentences as its alternatives."""
    spaced = tuple(sentences[:: max(1, len(sentences) // MAX_RIVALS)][:MAX_RIVALS])
    rivals = (*spaced, "a photo") if len(spaced) > MIN_RIVALS else ("a photo",)
    return [
        Hypothesis(one, f'that {QUOTING}{one}"', f'that do not {QUOTING}{one}"', (one,), rivals) for one in sentences
    ]
