"""Candidates from the proposing half, for each class and for the classes pooled: by words, pixels and columns."""

from dataclasses import dataclass

from ladder_ray.core.examples import Half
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
    pooled: list[Candidate] = []
    candidates: list[Candidate] = []
    suggestions: list[Suggestion] = []
    for done, label in enumerate(scopes):
        progress.advance(done, len(scopes), "classes")
        examples, limit = half.of(label), settings.candidates
        if len(examples) < settings.min_images:
            continue
        worded, suggested = words.candidates(label) if words else ([], [])
        suggestions += [Suggestion(label, hypothesis) for hypothesis in suggested]
        found = [*column_candidates(examples, label, limit), *worded, *property_candidates(examples, label, limit)]
        if label is None:
            spanning = [one for one in found if spans_classes(one.rule.holds(examples.observed), examples)]
            pooled = merge(spanning, examples)
        else:
            candidates += merge(found, examples, pooled)
    return Proposals((*candidates, *pooled), tuple(suggestions))
