"""What the stages of an audit hand on. The features themselves are a `FeatureSet`, from the engine."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.concepts import Concept
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.location import Location
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Cause, Evidence, Finding, Ids, Suggestion
from ladder_ray.data.corpus import Corpus
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.table import Table
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confounders.confounder import Confounder
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.discover.edits.use import Use
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.discover.subgroups.decomposition import Decomposition
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.select import Cost, RepairOutcome
from ladder_ray.run.findings import Offer, Skipped
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.shards import Shards


@dataclass(frozen=True, kw_only=True)
class AuditedClassifier(Classifier):
    """The classifier, and how it came to the audit."""

    precomputed: Precomputed | None = None  # where the data holds its features and logits
    in_memory: Loaded | None = None  # where it was passed as a module in Python
    learnt_from: Set[str] = frozenset()  # the fingerprints of the images that its training record lists
    outputs: tuple[Classifier, ...] = ()  # all those of a multi-label model, whose first it is itself

    def only(self, output: Classifier) -> "AuditedClassifier":
        return replace(self, **vars(output), outputs=())

    def outputs_besides(self, audited: Sequence["Output"]) -> tuple[str, ...]:
        names = {one.name for one in audited}
        return tuple(str(one.classes.finding) for one in self.outputs if one.classes.finding not in names)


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
        return np.array([one in self.seen_ids for one in table.ids], bool)

    def phrase_bank(self, classes: Classes, captions: Sequence[str] = ()) -> PhraseBank:
        """Where reports can check a name, their sentences are no hypotheses: their concepts are."""
        assert self.encoder
        corpus, built_in = self.corpus, () if self.knows_concepts else vocabulary()
        checked = corpus.is_clinical and (self.knows_concepts or bool(corpus.reports))
        tested, quoted = (
            from_sentences(sorted({*captions, *(corpus.sentences if wanted else ())}))
            for wanted in (not checked, bool(self.llm) and self.may_quote)
        )
        return PhraseBank(classes.names, self.encoder.texts, built_in, tested, quoted, not classes.among_others)


@dataclass(frozen=True)
class Output:
    """What is audited for one output of a multi-label model, or for the whole of any other."""

    classifier: AuditedClassifier
    features: ImageFeatures
    rows: Ints  # those of the run's table that it has
    halves: ValSplit
    sample: Sample  # of the rows `halves.sampled`

    @property
    def name(self) -> str | None:
        return self.classifier.classes.finding if self.classifier.classes.among_others else None


@dataclass(frozen=True)
class Reading:
    """What the encoder was measured to see."""

    can_read: bool = True
    class_auroc: float | None = None  # by the classes' names, where no reports could measure it
    concepts: tuple[Concept, ...] = ()  # all that were measured
    scores: Mapping[str, Floats] = field(default_factory=dict)  # for the readable ones, over the run's table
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
    too_few_groups: bool = False  # for even a perfect confounder to pass its test


@dataclass(frozen=True)
class EditTrial:
    """An edit of a cause's attribute, and what it did to the classifier's answers."""

    edit: Edit
    key: str  # changes when the edit would
    label: int  # the class that the attribute gives away
    use: Use


@dataclass(frozen=True)
class Discovery:
    key: str  # changes when any of the rest would
    halves: ValSplit
    sample: Sample  # of the rows `halves.sampled`
    causes: tuple[Cause, ...]  # the most important first
    findings: tuple[Finding, ...]  # the most important first
    suggestions: tuple[Suggestion, ...]
    decompositions: tuple[Decomposition, ...]
    projection: Projection | None
    survey: Survey = Survey()
    trials: Mapping[int, EditTrial] = field(default_factory=dict)  # by the cause's place
    untested: tuple[Skipped, ...] = ()  # edits that could not be made
    # For the place of each cause that gives a class away and misleads, what shows it to be a shortcut, if anything.
    evidence: Mapping[int, Evidence | None] = field(default_factory=dict)
    by_name: Floats | None = None  # (sample, classes): the encoder's similarity to each class's name

    def used(self, place: int) -> bool | None:
        return self.trials[place].use.used if place in self.trials else None


@dataclass(frozen=True)
class RepairedModel:
    outcome: RepairOutcome
    backbone: Backbone | None
    shards: Shards  # that backbone's features
    learnt_from: Sequence[str] = ()  # the fingerprints of the images that the repair used
    layers: tuple[Layer, ...] = ()  # of a LoRA repair
    warnings: tuple[str, ...] = ()
    offer: Offer | None = None  # a repair of the backbone that `auto` did not try
    withheld: tuple[tuple[int, ...], Cost] | None = None  # the places of causes that it left in, and their price
    rules: tuple[Rule, ...] = ()  # each finding's rule, for the repaired features
    cause_rules: tuple[Rule, ...] = ()  # the rule of each cause's attribute, for the repaired features


@dataclass(frozen=True)
class KeptMembers:
    kept: KeptSlice
    rows: Ints  # the most typical first
    scores: Floats


@dataclass(frozen=True)
class AuditedOutput:
    output: Output
    discovery: Discovery
    ids: Ids
    repaired: RepairedModel
    kept: tuple[KeptMembers, ...] = ()
