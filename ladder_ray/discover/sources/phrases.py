"""The phrases of the vocabulary and of the corpus, scored by the encoder's own embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.hypotheses import EmbeddedHypothesis
from ladder_ray.core.scorers import Scorer
from ladder_ray.core.slices import Attribute
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.projection import ScorerFitter
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val


@dataclass(frozen=True)
class Phrase(Proposal):
    family = "worded"
    source: str
    readings: Readings
    column: int
    fitter: ScorerFitter

    def witness(self, examples: Examples) -> Floats:
        return self.readings.scores[:, self.column]

    def is_testable(self, examples: Examples) -> bool:
        count = self.readings.true[:, self.column].sum()
        return bool(min(count, len(examples) - count) >= THRESHOLDS.min_members)

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        description, true = self.readings.description(self.column), self.readings.true[:, self.column]
        for scorer, members in self.fitter.hypothesis_slices(description.direction, true):
            if fit := self.readings.fits(members)[self.column]:
                return Cut(described(self.source, scorer, description), members, float(fit), true)
        return None


def described(source: str, scorer: Scorer, description: EmbeddedHypothesis) -> Attribute:
    """One phrase may be about the subject or the background, so its whole clause defines the attribute."""
    words = description.hypothesis
    return Attribute(source, words.holds, scorer, words.holds, words.lacks, description)


def propose(val: Val) -> Iterator[Proposal]:
    if val.words and val.words.fitter:
        readings, built_in = val.words.readings, set(val.words.bank.vocabulary)
        for column, hypothesis in enumerate(readings.hypotheses):
            yield Phrase("vocabulary" if hypothesis in built_in else "corpus", readings, column, val.words.fitter)
