"""Properties of the pixels, such as brightness."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ladder_ray.core.properties import PROPERTIES, WHITE_BALANCE, properties_in
from ladder_ray.core.scorers import Measure
from ladder_ray.discover.sources.proposal import Measured, Proposal
from ladder_ray.discover.val import Val


def propose(val: Val) -> Iterator[Proposal]:
    """The white balance is left to `casts`."""
    return (of_measure(name) for name in properties_in(val.pooled.observed.properties) if name not in WHITE_BALANCE)


def of_measure(name: str) -> Measured[Measure]:
    return Measured("property", name, Measure(measure=name, over=0), partial(_clauses, name))


def _clauses(name: str, threshold: float) -> tuple[str, str]:
    amount = np.format_float_positional(threshold, precision=2 if threshold < 10 else 3, fractional=False, trim="-")
    return f"{PROPERTIES[name].high} ({name} over {amount})", f"{PROPERTIES[name].low} ({name} under {amount})"
