"""What the commands return that give neither a run nor a table. Rates are fractions."""

from typing import Literal

from pydantic import Field, computed_field

from ladder_ray.core.concepts import Concept
from ladder_ray.core.slices import Status
from ladder_ray.run.findings import Pictured, Record, Skipped, Tally

Outcome = Literal["pass", "fail", "inconclusive"]
CheckedKind = Literal["class", "column", "cause", "slice", "kept"]
ComparedKind = Literal["overall", "class", "kept", "cause", "found"]
Gated = Literal["original", "repaired"]


class Probed(Record):
    """One side of a hunch, in one class or in all, on val."""

    name: str
    name_verified: bool
    class_name: str | None = Field(alias="class")
    matches: bool  # whether the slice is the images that the phrase describes, or the others
    status: Status  # "confirmed" only if the name is verified too, since the phrase is the claim
    weak: bool
    q_value: float
    size: int
    accuracy: float | None
    interval: tuple[float, float]
    rest_accuracy: float | None
    examples: tuple[str, ...]  # the ids of the most typical


class Probe(Pictured):
    kind: Literal["phrase", "examples", "column"] = "phrase"
    phrase: str  # or the column's name, or words for the examples
    slices: tuple[Probed, ...]
    number: int = 1  # among the different phrases that this run has been asked about
    level: float = 0.05  # the p-value that it needed, which falls with `number`
    matching: tuple[str, ...] = ()  # the files of the images that the encoder takes it to describe best


class Checked(Tally):
    kind: CheckedKind
    name: str
    outcome: Outcome
    more_needed: int | None = None  # if it is inconclusive, about how many more images would decide it
    min_accuracy: float | None = None  # where a kept slice has its own


class Check(Record):
    model: Gated
    images: Literal["test", "val"]
    min_slice_accuracy: float
    outcome: Outcome
    checks: tuple[Checked, ...]  # the worst first

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def __bool__(self) -> bool:
        """So that `assert check(...)` can fail."""
        return self.passed


class Compared(Record):
    name: str
    kind: ComparedKind
    size: int  # of B's images
    a: float | None
    b: float | None
    q_value: float
    # Where the images are paired:
    broken: int | None = None
    fixed: int | None = None
    interval: tuple[float, float] | None = None  # of b - a
    public_name: str = Field("", exclude=True)  # without any words from a corpus or a header


class Comparison(Pictured):
    runs: tuple[str, str]
    paired: bool
    regressions: tuple[Compared, ...]
    gains: tuple[Compared, ...]
    unchanged: tuple[Compared, ...]  # of the classes, the kept slices and the causes
    relabelled: int
    skipped: tuple[Skipped, ...]
    undecided: tuple[Skipped, ...] = ()  # those of the skipped that keep it from passing
    renamed: dict[str, str] = Field(default_factory=dict)  # B's name for each class that A calls otherwise

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        return "fail" if self.regressions else "inconclusive" if self.undecided else "pass"

    def __bool__(self) -> bool:
        """So that `assert compare(...)` can fail."""
        return self.outcome == "pass"


class WatchedCause(Record):
    """The shares are those of its weak images."""

    id: str
    name: str
    audited: float
    share: float
    interval: tuple[float, float]
    grown: bool
    kept: bool = False  # whether it is a kept slice, and not a cause


class Novelty(Record):
    share: float
    names: tuple[str, ...]
    examples: tuple[str, ...]


class Watch(Record):
    model: Gated
    images: int
    unreadable: int
    labelled: int
    drifted: bool
    p_value: float
    expected_accuracy: float
    interval: tuple[float, float]
    doubt: str | None  # why the estimate cannot be trusted
    audited_accuracy: float
    mean_confidence: float
    causes: tuple[WatchedCause, ...]
    new: Novelty | None
    groups: int | None = None  # of images that count as one, such as a video's frames, if there are any
    notes: tuple[str, ...] = ()  # on what was not used


class Exported(Record):
    path: str
    form: Literal["timm", "transformers", "checkpoint", "state dict", "head", "onnx"]
    threshold: float | None


class Group(Record):
    """The test images of one class with the same true attributes."""

    class_name: str = Field(alias="class")
    attributes: dict[str, str]
    size: int
    original: float
    repaired: float


class Scores(Record):
    mean: float
    worst_group: float
    worst_group_per_class: float
    auroc: float | None


class Evaluation(Record):
    original: Scores
    repaired: Scores
    precision_at_10: float | None
    acc_gap: float | None
    groups: tuple[Group, ...]


class Trained(Record):
    path: str
    classes: tuple[str, ...]
    images: int
    val_images: int
    val_accuracy: float | None
    unreadable: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()


class Retrieval(Record):
    """On the held-out pairs."""

    auroc: float  # how often a report ranks its own image above an image with another report
    recall_at_1: float  # how often an image's nearest report is its own, or one with the same words
    recall_at_10: float


class TrainedEncoder(Record):
    path: str | None  # None if it is not shown to be better than its base, and so was not written
    pairs: int
    held_out_pairs: int
    held_out_patients: int
    held_out_reports: int  # distinct ones
    group_column: str | None
    epochs: int
    best_epoch: int
    before: Retrieval
    after: Retrieval
    gain_interval: tuple[float, float]  # of the AUROC
    concepts: tuple[Concept, ...]
    skipped: tuple[Skipped, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def better(self) -> bool:
        return self.path is not None

    def __bool__(self) -> bool:
        """So that `assert train_encoder(...)` can fail."""
        return self.better


class DialSetting(Record):
    amount: float  # 0 for the images as they are
    overall: Tally
    change: float  # in accuracy, from the images as they are
    interval: tuple[float, float]  # of that change, paired
    classes: dict[str, Tally]


class StressedDial(Record):
    name: str
    unit: str
    val_range: tuple[float, float]  # the amounts that take a typical image to val's 5th and 95th percentiles
    settings: tuple[DialSetting, ...]  # by rising amount

    def worst(self, *, within_val: bool = False) -> DialSetting:
        low, high = self.val_range
        inside = [setting for setting in self.settings if low <= setting.amount <= high]
        return min(inside if within_val else self.settings, key=lambda setting: (setting.change, abs(setting.amount)))


class Stress(Record):
    """The classifier on a sample of val, with equal shares for the classes."""

    images: int
    dials: tuple[StressedDial, ...]
