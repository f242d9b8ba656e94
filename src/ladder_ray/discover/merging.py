"""Thinning the candidates before they are tested, since every test costs the others power."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within
from ladder_ray.core.examples import Examples
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.thresholds import soft_errors

_SAME = 0.6  # Jaccard overlap
_WEAKEST_ELSEWHERE = 2.0  # standard errors


def merge(candidates: Sequence[Candidate], examples: Examples, settled: Sequence[Candidate] = ()) -> list[Candidate]:
    """Of candidates that pick much the same images, keep the first. Drop those that repeat a `settled` one."""
    taken = [candidate.rule.holds(examples.observed) for candidate in settled]
    kept: list[tuple[Candidate, Bools]] = []
    for candidate in candidates:
        members = candidate.rule.holds(examples.observed)
        twin = next((at for at, (_, other) in enumerate(kept) if _jaccard(members, other) >= _SAME), None)
        if twin is not None:
            first, other = kept[twin]
            kept[twin] = (replace(first, also=(*first.also, candidate.clause)), other)
        elif all(_jaccard(members, other) < _SAME for other in taken):
            kept.append((candidate, members))
    return [candidate for candidate, _ in kept]


def spans_classes(attribute: Floats | Bools, examples: Examples) -> bool:
    """Whether an attribute still goes with doubt without the class where it does so most, which could carry it."""
    soft_error, members = soft_errors(examples), centre_within(attribute, examples.strata)
    excess = np.bincount(examples.strata, members * soft_error)
    sizes = np.maximum(np.bincount(examples.strata), 1)
    variance = np.bincount(examples.strata, members**2) * np.bincount(examples.strata, soft_error**2) / sizes
    others = np.arange(len(excess)) != np.argmax(excess)
    return bool(excess[others].sum() > _WEAKEST_ELSEWHERE * np.sqrt(variance[others].sum()) + 1e-9)


def _jaccard(first: Bools, second: Bools) -> float:
    return float((first & second).sum() / max(1, (first | second).sum()))
