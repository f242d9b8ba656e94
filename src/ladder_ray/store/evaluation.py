"""A run scored against known groups. Rates are fractions."""

from pydantic import Field

from ladder_ray.store.findings import Record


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
