"""`findings.json`: all that a run found. Rates are fractions. docs/formats.md describes each field."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from ladder_ray.core.concepts import Concept
from ladder_ray.core.config import stored_settings
from ladder_ray.core.diagnostics import Diagnostics
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Evidence, Kind, Status
from ladder_ray.core.statistics import Estimate, Proportion
from ladder_ray.data.listing import LeftOut, said_of


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class _Page:
    """It takes no part in whether two results are equal, and does not travel to another process."""

    def __init__(self, render: Callable[[], str] | None = None) -> None:
        self.render = render

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Page)

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Page, ()


class Pictured(Record):
    """A result that a notebook shows with its pictures."""

    _page: _Page = PrivateAttr(default_factory=_Page)

    def shown_as(self, render: Callable[[], str]) -> Self:
        shown = self.model_copy()
        shown._page = _Page(render)
        return shown

    def _repr_html_(self) -> str | None:
        return self._page.render() if self._page.render else None


class Tally(Record):
    """How many of some images were classified rightly, with a 95% interval."""

    size: int
    right: int
    accuracy: float | None
    interval: tuple[float, float]

    @classmethod
    def of(cls, share: Proportion) -> Self:
        return cls(size=share.size, right=share.hits, accuracy=share.value, interval=share.interval)


class Change(Record):
    """The same test images before and after the repair."""

    original: Tally
    repaired: Tally
    fixed: int
    broken: int
    interval: tuple[float, float] | None = None  # paired, of the change in accuracy
    # Where the classifier answers by a threshold. A slice of one class is taken with all of the other class.
    original_diagnostics: Diagnostics | None = None
    repaired_diagnostics: Diagnostics | None = None


class Threshold(Record):
    """On the probability of the class `positive`."""

    positive: str
    original: float
    repaired: float


class Confusion(Record):
    label: str
    original: str
    count: int


class Explanation(Record):
    """What a VLM said of a subgroup."""

    common: str
    difference: str
    verified: bool


class Slice(Record):
    id: str
    name: str
    name_verified: bool
    class_name: str | None = Field(alias="class")
    source: str
    status: Status
    q_value: float
    # On val:
    size: int
    right: int
    accuracy: float | None
    interval: tuple[float, float]
    rest_size: int
    rest_right: int
    rest_accuracy: float | None
    rest_interval: tuple[float, float]

    kind: Kind
    helps: tuple[str, ...]
    overlaps: str | None
    hypothesis: str  # the words that were tested, which are the name only if they held up
    sentences: tuple[str, ...]
    retrieved: tuple[str, ...]
    also: tuple[str, ...]
    tested: bool = True
    subgroup: int | None = None
    explanation: Explanation | None = None
    test: Change | None
    output: str | None = None


class Contrast(Record):
    """The images of a cause, beside the other images of the same classes."""

    inside: Tally
    outside: Tally


class WeakImages(Contrast):
    gap: float  # how much more often those inside are wrong, within classes


class CauseClass(Contrast):
    """On val. `inside` are the class's images that have the attribute."""

    name: str
    weak: Literal["inside", "outside"]


class TakenFor(Record):
    name: str
    count: int


class ClassAssociation(Record):
    class_name: str = Field(alias="class")
    share: float


class Auroc(Record):
    value: float | None  # None where the images are all of one class
    size: int
    positives: int


class Within(Record):
    """How well the classifier tells a class from the others, on val, where a confounder cannot help it."""

    class_name: str = Field(alias="class")
    overall: Auroc
    inside: Auroc
    outside: Auroc


class Turned(Record):
    """Of some val images, for how many an edit turned the answer, and how many its sham did."""

    size: int
    edit: int
    sham: int


class EditResult(Record):
    changes: tuple[Literal["patch", "spots", "background", "tone", "sharpness", "noise", "turn"], ...]
    adding: Turned
    removing: Turned
    effect: float
    interval: tuple[float, float]
    doubt: str | None
    dial: str | None = None  # that was turned, such as "warmth"


class Rates(Record):
    """The original model at its threshold. The intervals count each group, such as a patient, as one."""

    sensitivity: Tally
    specificity: Tally
    auroc: Estimate | None


class CauseRates(Record):
    images: Literal["test", "val"]
    positive: str
    only: str | None  # if the attribute is one class's, that class. Both sides then hold all of the other class
    inside: Rates
    outside: Rates


class Naming(Record):
    """How true a concept of the reports is of the images that the encoder picks for it."""

    precision: float
    prevalence: float
    among: str | None = None  # the class in which those were measured, if not in all images
    reported: WeakImages | None  # on val, by the images' own reports in place of the encoder


class Draw(Record):
    """The cause pulls images of several classes to one wrong answer."""

    name: str
    count: int  # on val
    classes: int  # that those images belong to
    on_test: int


class SharedBy(Record):
    """A mark that several classes have."""

    classes: tuple[str, ...]
    share: float  # of the val images that have it


class AmongClasses(Record):
    """A cause's weak images in one group of alike classes."""

    name: str
    classes: tuple[str, ...]
    val: WeakImages
    test: WeakImages | None


class InTrain(Record):
    """How common a cause's weak images are in a sample of train. The sample is weighted to val's mix of classes."""

    size: int  # sampled images of those classes
    share: float
    interval: tuple[float, float]
    val_share: float
    tells: float | None  # if it gives a class away, that class's share of the train images that have it
    usual: float | None  # and of all train images


class Cause(Pictured):
    id: str
    key: str  # of its attribute, which does not change with its rank
    name: str
    name_verified: bool
    guess: str | None = None  # untested words for an unnamed cause
    slices: tuple[str, ...]
    classes: tuple[CauseClass, ...]
    taken_for: tuple[TakenFor, ...]
    tells_class: bool | None
    used: bool | None = None
    edit: EditResult | None = None
    source: str | None = None
    size: int | None = None  # val images that have the attribute
    auroc: Within | None = None
    tells: ClassAssociation | None
    shortcut: bool
    evidence: Evidence | None = None  # that the class can be told without it
    may_be_the_class: bool = False  # it gives a class away and misleads, and there is no such evidence
    q_value: float
    errors_p_value: float
    val: WeakImages  # `inside` are the members of its own confirmed slices
    test: WeakImages | None
    change: Change | None  # on those members in test
    rates: CauseRates | None = None
    naming: Naming | None = None
    output: str | None = None
    among: tuple[AmongClasses, ...] = ()  # the groups that it is confined to
    worst_among: tuple[AmongClasses, ...] = ()  # if it spans the classes, those in which it does clearly more harm
    draws: Draw | None = None
    shared_by: SharedBy | None = None
    in_train: InTrain | None = None
    doubtful_labels: float | None = None  # the share of its errors where the encoder gives the same answer, if most

    @property
    def is_confounder(self) -> bool:
        return self.source in ("confounder", "header")


class Held(Record):
    """Shares of one split's errors."""

    share: float  # that the causes' weak images hold
    excess: float  # that those have beyond the rates of their classes' other images


class Explained(Record):
    val: Held
    test: Held | None


class Unexplained(Confusion):
    """Val errors that no cause holds."""

    guess: str | None  # untested words for what they share


class Easy(Contrast):
    """Images that a column of the user's flags, and that the classifier is better on. On val."""

    name: str
    output: str | None = None


class ConfusablePair(Record):
    classes: tuple[str, str]
    errors: int  # on val, in either direction


class Confusable(Record):
    """Errors that the encoder's own view of the classes explains, as shares of all errors on val."""

    alike: float  # between two classes that it cannot tell apart either
    pairs: tuple[ConfusablePair, ...]  # those with the most errors
    several_objects: float  # in other images, in which it sees both the label and the answer


class Kept(Record):
    """A slice from `slices.file`, beside the other images of its classes."""

    id: str
    name: str
    min_accuracy: float | None
    weak: bool  # on test, or on val if there is no test
    q_value: float
    val: WeakImages
    test: WeakImages | None
    change: Change | None
    output: str | None = None
    weak_classes: tuple["Kept", ...] = ()  # the same figures for each class in which it is weak; `name` is the class's


class ClassResult(Record):
    name: str
    val: Tally
    test: Change | None


class TestResult(Record):
    overall: Change
    outside_slices: Change
    original_auroc: float | None
    repaired_auroc: float | None


class Layer(Record):
    name: str
    importance: float | None
    rate: float


class Offer(Record):
    """`edited-lora` might train these causes out, but `auto` did not try it."""

    causes: tuple[str, ...]
    minutes: float
    why: str


class Withheld(Record):
    """What forbidding these causes would do, on held-out folds of val. Each pair is the accuracy before and after."""

    causes: tuple[str, ...]
    overall: tuple[float, float]
    against_the_pattern: tuple[float, float]


class Flags(Record):
    """On `size` val images: how many the bundle flags, and how many of the classifier's errors are among those."""

    size: int
    flagged: int
    errors: int
    caught: int


class Coverage(Record):
    """The bundle's accuracy on the images that are left, once it abstains on a share of them."""

    abstained: float
    by_confidence: float
    with_flags: float


class Abstention(Record):
    images: Literal["test", "val"]
    curve: tuple[Coverage, ...]
    chosen: Coverage | None = None  # what `repair.abstain` comes to on those images


class RepairResult(Record):
    method: str
    account: str
    attributes: tuple[str, ...]
    considered: dict[str, float]
    layers: tuple[Layer, ...] = ()
    offer: Offer | None = None
    withheld: Withheld | None = None
    flags: Flags | None = None
    abstention: Abstention | None = None
    test: TestResult | None


class Models(Record):
    classifier: str | None
    preprocessing: str | None = None
    encoder: str | None
    surrogates: tuple[str, ...] = ()
    llm: str | None
    vlm: str | None


class Suggestion(Record):
    class_name: str | None = Field(alias="class")
    phrase: str
    sentences: tuple[str, ...]


class Skipped(Record):
    what: str
    why: str


def counted_by_reason(left_out: Sequence[LeftOut]) -> list[Skipped]:
    counts = Counter(one.why for one in left_out)
    return [
        Skipped(what=f"{n:,} of the files or rows under the data", why=f"{said_of(n, why)}.")
        for why, n in counts.items()
    ]


class Reading(Record):
    """Whether the encoder can read the images, and what showed it."""

    can_read: bool
    trained: bool  # by `ladder train-encoder`
    class_auroc: float | None
    concepts: tuple[Concept, ...]


class Output(Record):
    """One output of a multi-label model. Its causes, slices and classes are in the run's lists."""

    name: str
    index: int
    classes: tuple[str, ...]
    verdict: tuple[str, ...] = ()
    val: Tally
    rates: Rates  # on test, or on val if there is none
    threshold: Threshold | None
    repair: RepairResult
    explained: Explained | None = None


class Findings(Record):
    format: Literal[1, 2] = 1  # 2 if it has `outputs`
    verdict: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    causes: tuple[Cause, ...] = ()
    kept: tuple[Kept, ...] = ()
    slices: tuple[Slice, ...]
    repair: RepairResult
    val: Tally
    classes: tuple[ClassResult, ...]
    absent_classes: int = 0
    absent_outputs: tuple[str, ...] = ()
    suggestions: tuple[Suggestion, ...]
    skipped: tuple[Skipped, ...]
    unreadable: tuple[Skipped, ...]
    left_out: tuple[Skipped, ...] = ()
    duplicates: tuple[Skipped, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    explained: Explained | None = None
    unexplained: tuple[Unexplained, ...] = ()
    confusable: Confusable | None = None
    easy: tuple[Easy, ...] = ()
    threshold: Threshold | None = None
    columns: dict[str, str] = {}
    warnings: tuple[str, ...]
    data: str
    models: Models
    reading: Reading | None = None
    settings: Annotated[Settings, BeforeValidator(stored_settings)]
    thresholds: dict[str, float] = {}
    seconds: dict[str, float]

    def with_status(self, *statuses: Status) -> list[Slice]:
        return [one for one in self.slices if one.status in statuses]

    def by_output(self) -> list["Findings"]:
        """For a multi-label model, the findings as each output alone would have them. For any other, just these."""
        return [self._of(output) for output in self.outputs] or [self]

    def _of(self, output: Output) -> "Findings":
        own = {
            "causes": tuple(one for one in self.causes if one.output == output.name),
            "kept": tuple(one for one in self.kept if one.output == output.name),
            "easy": tuple(one for one in self.easy if one.output == output.name),
            "slices": tuple(one for one in self.slices if one.output == output.name),
            "classes": tuple(one for one in self.classes if one.name in output.classes),
            "confusions": tuple(one for one in self.confusions if one.label in output.classes),
            "unexplained": tuple(one for one in self.unexplained if one.label in output.classes),
            "suggestions": tuple(one for one in self.suggestions if one.class_name in output.classes),
        }
        kept = {name: getattr(output, name) for name in ("verdict", "val", "threshold", "repair", "explained")}
        return self.model_copy(update={**own, **kept, "outputs": ()})
