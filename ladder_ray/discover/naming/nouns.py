"""The nouns that may name a kind of one class, such as "a palm tree" among trees. No error has a say in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import Hypothesis, photo_of
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings

# All were chosen by trial.
_SHORTLIST, _KINDS = 40, 7  # nouns that suit a class, and those of them that divide it
_SYNONYM_OF_THE_CLASS, _SYNONYMS = 0.8, 0.62  # cosines between centred text embeddings
_BY_NAME, _BY_RARITY = 3, 0.7  # for the shortlist, beside a noun's likeness to the class's images
_RARITY, _SOFTNESS = 0.08, 0.3  # in standard deviations of the similarities
_NEAREST, _TRIED = 5, 200  # nouns that a slice's own members add, and how many tests all of its nouns count as
_COMMON = 300  # the first so many nouns are about equally common


@dataclass(frozen=True)
class ClassNouns:
    """A noun is its place in the bank's list."""

    bank: PhraseBank
    allowed: Bools  # (nouns,): those that are not just other words for the class
    shortlist: Ints
    handicaps: Floats  # (nouns,): for a rare word, and for one that is like every image of the data
    spread: float  # of the similarities between images and nouns

    @classmethod
    def of(cls, label: int, sample: Sample, bank: PhraseBank) -> Self:
        """Shortlist those that are like the class's images and, if that agrees with them, like its name."""
        own, texts = sample.of(label).embeddings, bank.noun_embeddings
        usual, rarity = texts @ sample.embeddings.mean(axis=0) / 2, np.log(_COMMON + np.arange(len(texts)))
        by_name = bank.centred_nouns @ unit(bank.class_embeddings[label] - texts.mean(axis=0))
        scores = np.nan_to_num(scipy.stats.zscore([texts @ own.mean(axis=0) - usual, by_name, rarity], axis=1))
        agreement = max(np.mean(scores[0] * scores[1]), 0)
        best = np.argsort(-np.array([1, _BY_NAME * agreement, -_BY_RARITY]) @ scores, kind="stable")[:_SHORTLIST]
        allowed = by_name < _SYNONYM_OF_THE_CLASS
        allowed[best] &= [bool(bank.beyond_classes([_hypothesis(bank.nouns[noun])], label)) for noun in best]
        spread = float((own[:100] @ texts.T).std())
        return cls(bank, allowed, best[allowed[best]], usual + _RARITY * spread * rarity, spread)

    def _similarities(self, sample: Sample, nouns: Ints | list[int]) -> Floats:
        return np.asarray(sample.embeddings @ self.bank.noun_embeddings[nouns].T - self.handicaps[nouns])

    def _synonyms(self, nouns: Ints, others: Ints | list[int]) -> Bools:
        return np.asarray(self.bank.centred_nouns[nouns] @ self.bank.centred_nouns[others].T > _SYNONYMS)

    def kinds(self, sample: Sample) -> list[int]:
        """The few, no two of them synonyms, that leave every image near one: facility location, by greed and swaps."""
        similarities, chosen = self._similarities(sample, self.shortlist), list[int]()
        synonyms = self._synonyms(self.shortlist, self.shortlist)
        for _ in range(3 * _KINDS):  # once it is full, the oldest makes way for the best
            chosen = chosen[-(_KINDS - 1) :]
            nearest = similarities[:, chosen].max(axis=1, initial=-2)
            cover = np.maximum(nearest[:, None], similarities).sum(axis=0)
            if len(free := np.flatnonzero(~synonyms[chosen].any(axis=0))):
                chosen.append(int(free[np.argmax(cover[free])]))
        return list(self.shortlist[chosen].tolist())

    def chances(self, sample: Sample, kinds: list[int]) -> Floats:
        """That each image is of each kind. -> (n, kinds)"""
        return np.asarray(scipy.special.softmax(self._similarities(sample, kinds) / (_SOFTNESS * self.spread), axis=1))

    def readings(self, sample: Sample, members: Sample, kinds: list[int]) -> Readings:
        """Of the shortlist, and of the few of all nouns that are most like a slice's `members`.

        A noun is true of an image if it suits that better than each of the kinds that is not its synonym.
        """
        texts, words = self.bank.noun_embeddings, self.bank.nouns
        likeness = texts @ members.embeddings.sum(axis=0) / max(len(members.weights), 1) - self.handicaps
        nouns = np.union1d(self.shortlist, np.argsort(np.where(self.allowed, -likeness, np.inf))[:_NEAREST])
        similarities, of_kinds = self._similarities(sample, nouns), self._similarities(sample, kinds)
        directions, true = np.zeros((len(nouns), texts.shape[1]), np.float32), np.zeros(similarities.shape, bool)
        hypotheses = []
        for column, (noun, is_rival) in enumerate(zip(nouns, ~self._synonyms(nouns, kinds), strict=True)):
            rivals = np.array(kinds, int)[is_rival]
            hypotheses.append(_hypothesis(words[noun], *(words[rival] for rival in rivals)))
            if len(rivals):
                directions[column] = unit(texts[noun] - texts[rivals].mean(axis=0))
                true[:, column] = similarities[:, column] > of_kinds[:, is_rival].max(axis=1)
        aptness = np.exp((likeness[nouns] - likeness[nouns].max()) / max(self.spread, 1e-9))
        return Readings(hypotheses, directions, sample.embeddings @ directions.T, true, sample.weights, _TRIED, aptness)


def _hypothesis(noun: str, *rivals: str) -> Hypothesis:
    others = (*map(photo_of, rivals), "a photo")
    return Hypothesis(noun, f"showing {noun}", f"not showing {noun}", (photo_of(noun),), others, background=False)
