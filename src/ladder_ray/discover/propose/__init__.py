"""Proposing candidates, for each class and for all classes pooled. LADDER's method is in `from_language`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ladder_ray.core.arrays import Bools
from ladder_ray.core.examples import Examples, Half
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.propose.from_measurements import column_candidates, property_candidates
from ladder_ray.discover.thresholds import spans_classes

_SAME_SLICE = 0.6  # the Jaccard overlap from which a second test would only cost power; chosen by trial


def propose(half: Half, from_language: Sequence[Candidate], settings: DiscoverSettings) -> tuple[Candidate, ...]:
    """Add candidates from pixel properties and columns to those from language, and merge the duplicates."""
    described = defaultdict[int | None, list[Candidate]](list)
    for candidate in from_language:
        described[candidate.label].append(candidate)
    pooled = _candidates(None, described[None], [], settings, half.of(None)) if len(half.labels) > 1 else []
    own = half.each({label: partial(_candidates, label, described[label], pooled, settings) for label in half.labels})
    return (*chain.from_iterable(own.values()), *pooled)


def _candidates(
    label: int | None,
    described: list[Candidate],
    pooled: list[Candidate],
    settings: DiscoverSettings,
    examples: Examples,
) -> list[Candidate]:
    """Return the distinct candidates of one class, or for None those that hold across the classes."""
    if len(examples) < settings.min_images:
        return []
    limit = settings.candidates
    found = [*column_candidates(examples, label, limit), *described, *property_candidates(examples, label, limit)]
    if label is None:
        found = [one for one in found if spans_classes(one.rule.holds(examples.observed), examples)]
    return _merge(found, examples, pooled)


def _merge(candidates: Sequence[Candidate], examples: Examples, pooled: Sequence[Candidate]) -> list[Candidate]:
    """Keep the first of any candidates that select nearly the same images, and drop those that repeat a pooled one."""
    taken = [candidate.rule.holds(examples.observed) for candidate in pooled]
    kept: list[tuple[Candidate, Bools]] = []
    for candidate in candidates:
        members = candidate.rule.holds(examples.observed)
        duplicate = next((at for at, (_, other) in enumerate(kept) if _jaccard(members, other) >= _SAME_SLICE), None)
        if duplicate is not None:
            first, other = kept[duplicate]
            kept[duplicate] = (replace(first, also=(*first.also, candidate.clause)), other)
        elif all(_jaccard(members, other) < _SAME_SLICE for other in taken):
            kept.append((candidate, members))
    return [candidate for candidate, _ in kept]


def _jaccard(first: Bools, second: Bools) -> float:
    return float((first & second).sum() / max(1, (first | second).sum()))
