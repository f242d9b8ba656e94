"""Val, as the search for causes sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.concepts import Concept
from ladder_ray.core.examples import ByClass, Examples, Sample
from ladder_ray.core.hypotheses import subject
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Slice
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.discover.class_groups import ClassGroup, alike_groups, by_confusions, stated_groups
from ladder_ray.discover.naming.nouns import ClassNouns
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.projection import ScorerFitter


@dataclass(frozen=True)
class Words:
    """What an audit with an encoder has, to test phrases and to name with."""

    sample: Sample  # the images that the encoder has embedded
    in_second_half: Bools  # (n,) of the sample
    bank: PhraseBank
    fitter: ScorerFitter | None = None  # absent where phrases are only to name with
    llm: LanguageModel | None = None
    looks: Callable[[], Sequence[Floats]] = tuple  # views of the sample's pixels, each (n, its features)
    # The sample, and after it some more members of these slices, which the encoder embeds on demand.
    with_members: Callable[[Sequence[Slice]], Sample] | None = None
    can_read: bool = True  # if not, nothing is named
    rate: float = 0.05  # the chance that a name passes its test by luck
    _nouns: dict[int, ClassNouns] = field(default_factory=dict)

    def nouns_of(self, label: int) -> ClassNouns:
        if label not in self._nouns:
            self._nouns[label] = ClassNouns.of(label, self.sample, self.bank)
        return self._nouns[label]

    def kinds_of(self, label: int) -> list[int]:
        return self.nouns_of(label).kinds(self.sample.of(label))

    @cached_property
    def readings(self) -> Readings:
        """What the encoder says of the vocabulary and the corpus."""
        return Readings.of_bank(self.bank.fixed(self.sample), self.sample, self.bank)


@dataclass(frozen=True)
class ReportedConcept:
    """A concept of the reports that the encoder can see."""

    concept: Concept
    scorer: EmbeddingProbe
    reported: Floats | None  # for `Val.pooled`: 1 where an image's own report affirms it, 0 where not, NaN with none


@dataclass(frozen=True)
class Val:
    images: ByClass
    classes: Sequence[str]
    settings: Settings
    words: Words | None = None
    concepts: Sequence[ReportedConcept] = ()

    @cached_property
    def pooled(self) -> Examples:
        """A uniform sample of each class."""
        return self.images.of(None)

    @cached_property
    def class_groups(self) -> Sequence[ClassGroup]:
        """The user's or, where classes are many, those that are alike in their names or else are confused."""
        if stated := self.settings.discover.class_groups:
            return stated_groups(stated, self.classes)
        if len(self.images.labels) <= FEW_CLASSES:
            return []
        if self.words and all(subject(name) != subject(None) for name in self.classes):
            vectors = self.words.bank.class_embeddings
        else:
            vectors = by_confusions(self.pooled.labels, self.pooled.answers, len(self.classes))
        return alike_groups(vectors, self.images.labels, self.classes)
