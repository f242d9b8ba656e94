"""What the stages of an audit hand on. The features themselves are a `FeatureSet`, from the engine."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.concepts import Concept
from ladder_ray.core.digest import digest
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import EmbeddingProbe, Scorer
from ladder_ray.core.slices import Finding, Status, Suggestion
from ladder_ray.core.tasks import Task
from ladder_ray.data.corpus import Corpus
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.table import Table
from ladder_ray.data.vocabulary import nouns, vocabulary
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.discover.sources.confounders.confounder import Confounder
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.run.findings import InTrain, Offer, Skipped, Withheld
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.shards import Shards

_FEW_NOUNS = 600  # for an encoder that must embed them on a CPU, which takes about two minutes


@dataclass(frozen=True)
class Model:
    """What is audited: one network, and a task for each choice that it makes."""

    classifier: Classifier
    tasks: tuple[Task, ...]
    precomputed: Precomputed | None = None  # where the data holds its features and logits
    in_memory: Loaded | None = None  # where it was passed as a module in Python
    learnt_from: Set[str] = frozenset()  # the fingerprints of the images that its training record lists

    def tasks_besides(self, audited: Sequence["TaskData"]) -> tuple[str, ...]:
        names = {data.task.name for data in audited}
        return tuple(str(task.name) for task in self.tasks if task.name not in names)


@dataclass(frozen=True)
class AuxiliaryModels:
    """The models that help to find and name slices. Any of them may be absent."""

    encoder: LazyEncoder | None
    corpus: Corpus
    llm: CachedLanguageModel | None
    vlm: CachedLanguageModel | None
    surrogates: Mapping[str, Surrogate]
    light: bool  # whether they were chosen for light effort
    may_quote: bool = True  # whether the LLM may read the corpus
    seen_ids: Set[str] = frozenset()  # the images whose reports the encoder has seen
    unnamed: tuple[Skipped, ...] = ()  # why those images get no names in words

    @property
    def knows_concepts(self) -> bool:
        """Whether the encoder was trained on reports. Then it was never measured on the built-in vocabulary."""
        return bool(self.encoder and self.encoder.record and self.encoder.record.concepts)

    def seen(self, table: Table) -> Bools:
        return table.ids.isin(self.seen_ids)

    def phrase_bank(self, classes: Classes, captions: Sequence[str] = ()) -> PhraseBank:
        """Where reports can check a name, their sentences are no hypotheses: their concepts are."""
        assert self.encoder
        corpus, built_in = self.corpus, () if self.knows_concepts else vocabulary()
        checked = corpus.is_clinical and (self.knows_concepts or bool(corpus.reports))
        tested, quoted = (
            from_sentences(sorted({*captions, *(corpus.sentences if wanted else ())}))
            for wanted in (not checked, bool(self.llm) and self.may_quote)
        )
        kinds = () if self.knows_concepts else nouns()
        if self.light and built_in and not self.encoder.texts.has_the_vocabulary:
            kinds = kinds[:_FEW_NOUNS]
        return PhraseBank(classes.names, self.encoder.texts, built_in, tested, quoted, kinds)


@dataclass(frozen=True)
class AnsweredTask:
    """A task with the images that have a label for it, and the classifier's answers."""

    task: Task
    features: FeatureSet
    rows: Ints  # those of the run's table that it has


@dataclass(frozen=True)
class TaskData(AnsweredTask):
    halves: ValSplit
    sample: Sample  # of the rows `halves.sampled`

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes.names

    def with_scores(self, scores: Mapping[str, Floats]) -> "TaskData":
        """`scores` are by their scorers' keys, and over the rows of the run's table."""
        if not scores:
            return self
        own = {key: values[self.rows] for key, values in scores.items()}
        features = replace(self.features, scored={**self.features.scored, **own})
        return replace(
            self, features=features, sample=replace(self.sample, examples=features.examples(self.halves.sampled))
        )


@dataclass(frozen=True)
class Reading:
    """What the encoder was measured to see."""

    can_read: bool = True
    class_auroc: float | None = None  # by the classes' names, where no reports could measure it
    concepts: tuple[Concept, ...] = ()  # all that were measured
    scorers: Mapping[str, EmbeddingProbe] = field(default_factory=dict)  # of the readable ones, by phrase
    scores: Mapping[str, Floats] = field(default_factory=dict)  # by those scorers' keys, over the run's table
    on_val: Set[str] = frozenset()  # those that val's own reports measured

    def reported(self, phrase: str, table: Table, rows: Ints, corpus: Corpus) -> Floats | None:
        """Return 1 for the val rows whose own report affirms it, 0 for the others, and NaN for those with none."""
        if phrase not in self.on_val:
            return None
        reports = map(corpus.reports.get, table.rows[rows].tolist())
        return np.array([np.nan if one is None else phrase in one.mentions for one in reports], float)


@dataclass(frozen=True)
class Validation:
    """What the report says about the data."""

    place: Location
    columns: Mapping[str, str]  # the column that was read for each role, such as "label"
    duplicates: tuple[Skipped, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    """What the search for confounders found."""

    key: str = ""  # changes when they would
    confounders: tuple[Confounder, ...] = ()
    untested: tuple[Skipped, ...] = ()
    preprocessing: Preprocessing | None = None  # with which the pixels were searched, if they were


@dataclass(frozen=True)
class Discovery:
    key: str  # changes when any of the rest would
    causes: tuple[Cause, ...]  # the most important first
    others: tuple[Finding, ...] = ()  # the slices that were tested and are no cause's
    suggestions: tuple[Suggestion, ...] = ()
    undivided: Mapping[int, str] = field(default_factory=dict)  # why each class that has no subgroups has none
    projection: Projection | None = None
    untested: tuple[Skipped, ...] = ()  # searches and edits that could not be made
    by_name: Floats | None = None  # (sample, classes): the encoder's similarity to each class's name
    earlier_slices: int = 0  # of the run's earlier tasks
    easy: tuple[Finding, ...] = ()  # images that the user has flagged, and that are easier than the others

    @property
    def findings(self) -> list[Finding]:
        """The confirmed ones first, cause by cause, and those that repeat another after those that do not."""
        owned = [(place, finding) for place, cause in enumerate(self.causes) for finding in cause.findings]
        owned += [(len(self.causes), finding) for finding in self.others]

        def rank(place: int, finding: Finding) -> tuple[int, bool, int, float]:
            return get_args(Status).index(finding.status), finding.overlaps is not None, place, -finding.excess_errors

        return [finding for _, finding in sorted(owned, key=lambda pair: rank(*pair))]

    def slice_ids(self) -> dict[str, str]:
        """By the findings' keys."""
        return {finding.key: f"s{number}" for number, finding in enumerate(self.findings, self.earlier_slices + 1)}

    def with_causes(self, causes: Iterable[Cause], *news: object) -> "Discovery":
        """`news` is all that the changed causes depend on, beyond what they did."""
        return replace(self, causes=tuple(causes), key=digest(self.key, *news))


@dataclass(frozen=True)
class RepairedModel:
    outcome: RepairOutcome
    backbone: Backbone | None
    shards: Shards  # that backbone's features
    learnt_from: Sequence[str] = ()  # the fingerprints of the images that the repair used
    layers: tuple[Layer, ...] = ()  # of a LoRA repair
    warnings: tuple[str, ...] = ()
    removed: frozenset[str] = frozenset()  # the ids of the causes that it gains nothing from
    offer: Offer | None = None  # a repair of the backbone that `auto` did not try
    withheld: Withheld | None = None  # the causes that `auto` left in, and the price of removing them
    scorers: Mapping[str, Scorer] = field(default_factory=dict)  # for the repaired features, by the slices' keys


@dataclass(frozen=True)
class KeptMembers:
    kept: KeptSlice
    rows: Ints  # the most typical first
    scores: Floats


@dataclass(frozen=True)
class AuditedTask:
    data: TaskData
    discovery: Discovery
    repaired: RepairedModel
    kept: tuple[KeptMembers, ...] = ()
    in_train: Mapping[str, InTrain] = field(default_factory=dict)  # by the causes' ids
