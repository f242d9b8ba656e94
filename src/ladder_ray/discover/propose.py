"""Candidates from the proposing half, for each class and for the classes pooled: by words, pixels and columns."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

from ladder_ray.core.examples import Examples, Half
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import DiscoverSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.measured import column_candidates, property_candidates
from ladder_ray.discover.merging import merge, spans_classes
from ladder_ray.discover.worded import Words


@dataclass(frozen=True)
class Suggestion:
    """What the language model proposed for a class, whether or not it was worth a test."""

    label: int | None
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Proposals:
    candidates: tuple[Candidate, ...]
    suggestions: tuple[Suggestion, ...]


def propose(half: Half, words: Words | None, settings: DiscoverSettings, progress: Progress) -> Proposals:
    scopes: list[int | None] = [None, *half.labels] if len(half.labels) > 1 else [*half.labels]
    worded: dict[int | None, list[Candidate]] = {}
    for label in scopes:
        progress.advance(len(worded), len(scopes), "classes")
        worded[label] = words.candidates(label) if words else []
    pooled = _pooled(worded[None], settings, half.of(None)) if None in worded else []
    own = half.each({label: partial(_of_class, label, worded[label], pooled, settings) for label in half.labels})
    suggestions = (Suggestion(label, one) for label, said in (words.suggested if words else {}).items() for one in said)
    return Proposals((*chain.from_iterable(own.values()), *pooled), tuple(suggestions))


def _pooled(worded: list[Candidate], settings: DiscoverSettings, examples: Examples) -> list[Candidate]:
    found = _with_measured(None, worded, settings, examples)
    return merge([one for one in found if spans_classes(one.rule.holds(examples.observed), examples)], examples)


def _of_class(
    label: int, worded: list[Candidate], pooled: list[Candidate], settings: DiscoverSettings, examples: Examples
) -> list[Candidate]:
    return merge(_with_measured(label, worded, settings, examples), examples, pooled)


def _with_measured(
    label: int | None, worded: list[Candidate], settings: DiscoverSettings, examples: Examples
) -> list[Candidate]:
    if len(examples) < settings.min_images:
        return []
    limit = settings.candidates
    return [*column_candidates(examples, label, limit), *worded, *property_candidates(examples, label, limit)]
