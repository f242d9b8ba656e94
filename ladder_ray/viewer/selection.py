"""Which images are shown, and in what order. The page's address holds the same fields."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ladder_ray.web.errors import RequestError

_MOST_FILTERS = 32


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # Sets of images, such as "weak:c1" and "has:c1". `Catalogue.sets` lists them.
    within: tuple[str, ...] = Field((), max_length=_MOST_FILTERS)
    outside: tuple[str, ...] = Field((), max_length=_MOST_FILTERS)
    label: str | None = None
    answer: str | None = None
    split: Literal["val", "test"] | None = None
    outcome: Literal["right", "wrong", "fixed", "broken", "better", "worse", "changed"] | None = None
    least: float | None = None  # confidence
    most: float | None = None
    search: str | None = None  # a part of an id, or a group
    corrected: bool = False
    # A test, a column and a value. In an address they are written "min.age=40".
    columns: tuple[tuple[Literal["is", "min", "max"], str, str], ...] = Field((), max_length=_MOST_FILTERS)
    order: Literal["mixed", "typical", "surest", "doubtful", "listed"] = "mixed"
    phrase: str | None = None  # takes the place of `order`

    @classmethod
    def of(cls, query: Sequence[tuple[str, str]]) -> Self:
        given = [(key, value) for key, value in query if value]
        sets = {side: [value for key, value in given if key == side] for side in ("within", "outside")}
        columns = [(*key.split(".", 1), value) for key, value in given if "." in key]
        try:
            return cls.model_validate({**dict(given), **sets, "columns": columns})
        except ValidationError as error:
            first = error.errors()[0]
            raise RequestError(400, f'The address has a bad "{first["loc"][0]}". {first["msg"]}.') from error
