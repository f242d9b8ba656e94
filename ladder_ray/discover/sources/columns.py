"""The columns that the user has named: each category of one, or its numbers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from ladder_ray.core.arrays import Floats, Texts
from ladder_ray.core.scorers import Column
from ladder_ray.discover.sources.proposal import Measured, Proposal
from ladder_ray.discover.val import Val

_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), 1) | dict.fromkeys(("false", "no", "n", "0"), -1)


def propose(val: Val) -> Iterator[Proposal]:
    for name, values in val.pooled.observed.columns.items():
        yield from of_column(name, values)


def of_column(name: str, values: Floats | Texts) -> Iterator[Proposal]:
    if values.dtype != object:
        yield Measured("column", name, Column(column=name, over=0), partial(_range_clauses, name), fit=1)
        return
    counts = pd.Series(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    categories = counts.index.tolist()
    for category in categories[:1] if len(categories) == 2 else categories:
        other = categories[1] if len(categories) == 2 else None
        definition = name if len(categories) == 2 else f"{name}={category}"
        clauses = partial(_category_clauses, name, category, other)
        flag = _FLAGS.get(category.casefold(), 0) if len(categories) == 2 else 0
        yield Measured("column", definition, Column(column=name, equals=category), clauses, fit=1, flag=flag)


def _range_clauses(name: str, threshold: float) -> tuple[str, str]:
    amount = np.format_float_positional(threshold, precision=12, fractional=False, trim="-")
    return f"with {name} over {amount}", f"with {name} under {amount}"


def _category_clauses(name: str, category: str, only_other: str | None, threshold: float) -> tuple[str, str]:
    lacking = f"is not {_quoted(category)}" if only_other is None else f"is {_quoted(only_other)}"
    return f"where {name} is {_quoted(category)}", f"where {name} {lacking}"


def _quoted(category: str) -> str:
    return f'"{category}"' if category else "missing"
