"""The nouns that may name a kind of one class, such as "a palm tree" among trees. No error has a say in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import Hypothesis, photo_of
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings

# All were chosen by trial.
_SHORTLIST, _KINDS = 40, 7  # nouns that suit a class, and those of them that divide it
_SYNONYM_OF_THE_CLASS, _SYNONYMS = 0.8, 0.62  # cosines between centred text embeddings
_BY_NAME, _BY_RARITY = 3, 0.7  # for the shortlist, beside a noun's likeness to the class's images
_RARITY, _SOFTNESS = 0.08, 0.3  # in standard deviations of the similarities
_COMMON = 300  # the first so many nouns are about equally common


@dataclass(frozen=True)
class ClassNouns:
    nouns: list[str]
    embeddings: Floats  # (k, embedding)
    handicaps: Floats  # (k,): for a rare word, and for one that is like every image of the data
    spread: float  # of the similarities between images and nouns
    synonyms: Bools  # (k, k)

    @classmethod
    def of(cls, label: int, sample: Sample, bank: PhraseBank) -> Self:
        """Take those that are like the class's images and, if that agrees with them, like its name."""
        own, texts, middle = sample.of(label).embeddings, bank.noun_embeddings, bank.noun_embeddings.mean(axis=0)
        centred, rarity = bank.centred_nouns, np.log(_COMMON + np.arange(len(texts)))
        usual, by_name = (
            texts @ sample.embeddings.mean(axis=0) / 2,
            centred @ unit(bank.class_embeddings[label] - middle),
        )
        by_images = texts @ own.mean(axis=0) - usual
        scores = np.nan_to_num(scipy.stats.zscore([by_images, by_name, rarity], axis=1))
        agreement = max(np.mean(scores[0] * scores[1]), 0)
        best = np.argsort(-np.array([1, _BY_NAME * agreement, -_BY_RARITY]) @ scores, kind="stable")[:_SHORTLIST]
        best = best[by_name[best] < _SYNONYM_OF_THE_CLASS]
        best = best[[bool(bank.beyond_classes([_hypothesis(bank.nouns[place])], label)) for place in best]]
        spread = float((own[:100] @ texts.T).std())
        handicaps = usual[best] + _RARITY * spread * rarity[best]
        synonyms = centred[best] @ centred[best].T > _SYNONYMS
        return cls([bank.nouns[place] for place in best], texts[best], handicaps, spread, synonyms)

    def similarities(self, sample: Sample) -> Floats:
        """-> (n, k)"""
        return np.asarray(sample.embeddings @ self.embeddings.T - self.handicaps)

    def kinds(self, sample: Sample) -> list[int]:
        """The few, no two of them synonyms, that leave every image near one: facility location, by greed and swaps."""
        similarities, chosen = self.similarities(sample), list[int]()
        for _ in range(3 * _KINDS):  # once it is full, the oldest makes way for the best
            chosen = chosen[-(_KINDS - 1) :]
            nearest = similarities[:, chosen].max(axis=1, initial=-2)
            cover = np.maximum(nearest[:, None], similarities).sum(axis=0)
            if len(free := np.flatnonzero(~self.synonyms[chosen].any(axis=0))):
                chosen.append(int(free[np.argmax(cover[free])]))
        return chosen

    def chances(self, sample: Sample, kinds: list[int]) -> Floats:
        """That each image is of each kind. -> (n, kinds)"""
        logits = self.similarities(sample)[:, kinds] / (_SOFTNESS * self.spread)
        return np.asarray(scipy.special.softmax(logits, axis=1))

    def readings(self, sample: Sample, kinds: list[int]) -> Readings:
        """A noun is true of an image if it suits that better than each of the kinds that is not its synonym."""
        similarities, hypotheses = self.similarities(sample), []
        directions, true = np.zeros(self.embeddings.shape, np.float32), np.zeros(similarities.shape, bool)
        for column, noun in enumerate(self.nouns):
            rivals = [kind for kind in kinds if not self.synonyms[column, kind]]
            hypotheses.append(_hypothesis(noun, *(self.nouns[kind] for kind in rivals)))
            if rivals:
                directions[column] = unit(self.embeddings[column] - self.embeddings[rivals].mean(axis=0))
                true[:, column] = similarities[:, column] > similarities[:, rivals].max(axis=1)
        return Readings(hypotheses, directions, sample.embeddings @ directions.T, true, sample.weights)


def _hypothesis(noun: str, *rivals: str) -> Hypothesis:
    others = (*map(photo_of, rivals), "a photo")
    return Hypothesis(noun, f"showing {noun}", f"not showing {noun}", (photo_of(noun),), others, background=False)
