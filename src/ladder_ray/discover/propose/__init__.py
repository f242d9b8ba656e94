"""Candidates from the proposing half, for each class and for the classes pooled: by words, pixels and columns."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain

from ladder_ray.core.examples import Examples, Half
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.merging import merge, spans_classes
from ladder_ray.discover.propose.from_measurements import column_candidates, property_candidates


def propose(half: Half, from_language: Sequence[Candidate], settings: DiscoverSettings) -> tuple[Candidate, ...]:
    """Add the measured candidates to those from language, and merge the ones that pick the same images."""
    described = defaultdict[int | None, list[Candidate]](list)
    for candidate in from_language:
        described[candidate.label].append(candidate)
    pooled = _pooled(described[None], settings, half.of(None)) if len(half.labels) > 1 else []
    own = half.each({label: partial(_of_class, label, described[label], pooled, settings) for label in half.labels})
    return (*chain.from_iterable(own.values()), *pooled)


def _pooled(described: list[Candidate], settings: DiscoverSettings, examples: Examples) -> list[Candidate]:
    found = _with_measured(None, described, settings, examples)
    return merge([one for one in found if spans_classes(one.rule.holds(examples.observed), examples)], examples)


def _of_class(
    label: int, described: list[Candidate], pooled: list[Candidate], settings: DiscoverSettings, examples: Examples
) -> list[Candidate]:
    return merge(_with_measured(label, described, settings, examples), examples, pooled)


def _with_measured(
    label: int | None, described: list[Candidate], settings: DiscoverSettings, examples: Examples
) -> list[Candidate]:
    if len(examples) < settings.min_images:
        return []
    limit = settings.candidates
    return [*column_candidates(examples, label, limit), *described, *property_candidates(examples, label, limit)]
