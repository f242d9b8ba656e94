"""What the stages of an audit hand on. The features themselves are a `FeatureSet`, from the engine."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from ladder_ray.core.examples import Sample
from ladder_ray.core.location import Location
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Cause, Finding, Suggestion
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.discover.confounders.confounder import Confounder
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.discover.edits.use import Use
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.discover.subgroups.decomposition import Decomposition
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.surrogate import Surrogate
from ladder_ray.repairs.backbone.fisher import Layer
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.store.findings import Offer, Skipped
from ladder_ray.store.shards import Shards


@dataclass(frozen=True, kw_only=True)
class AuditedClassifier(Classifier):
    """The classifier, and how it came to the audit."""

    precomputed: Precomputed | None = None  # where the data holds its features and logits
    in_memory: Loaded | None = None  # where it was passed as a module in Python
    learnt_from: Set[str] = frozenset()  # the fingerprints of the images that its training record lists


@dataclass(frozen=True)
class AuxiliaryModels:
    """The models that help to find and name slices. Any of them may be absent."""

    encoder: LazyEncoder | None
    corpus: Sequence[str]  # the user's sentences, for the encoder to embed
    llm: CachedLanguageModel | None
    vlm: CachedLanguageModel | None
    surrogates: Mapping[str, Surrogate]
    light: bool  # whether they were chosen for light effort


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

    def used(self, place: int) -> bool | None:
        return self.trials[place].use.used if place in self.trials else None


@dataclass(frozen=True)
class RepairedModel:
    outcome: RepairOutcome
    backbone: Backbone | None
    shards: Shards  # that backbone's features
    rules: tuple[Rule, ...]  # each finding's rule, for those features
    learnt_from: Sequence[str] = ()  # the fingerprints of the images that the repair used
    layers: tuple[Layer, ...] = ()  # of a LoRA repair
    warnings: tuple[str, ...] = ()
    offer: Offer | None = None  # a repair of the backbone that `auto` did not try
