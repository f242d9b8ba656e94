"""Subgroups as candidates: each class of the proposing half decomposed, then explained and named."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.discover.explanation import Rows, explain
from ladder_ray.discover.subgroups import Decomposition, Divided, divide
from ladder_ray.discover.worded import Words
from ladder_ray.pipeline.examples import StoredHalf
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.stages import Stage

_MOST_ROWS = 8  # of a composite image


@dataclass(frozen=True)
class Subgroups:
    candidates: tuple[Candidate, ...] = ()
    whole: tuple[Decomposition, ...] = ()  # the classes that could not be decomposed


def find_subgroups(inputs: Inputs, half: StoredHalf, words: Words | None) -> Subgroups:
    settings = inputs.settings.subgroups
    if not settings.enabled:
        return Subgroups()
    with inputs.progress.stage("decompose", "Decomposing the classes"):
        classes = _divided(inputs, half, words if settings.class_similarity else None)
    by_class = {one.decomposition.label: one.candidates for one in classes}
    to_gain = {one.decomposition.label: one.to_gain for one in classes if one.to_gain}
    chosen = sorted(to_gain, key=lambda label: -to_gain[label])[: settings.explained_classes]
    if inputs.vlm and chosen:
        with inputs.progress.stage("explain", "Explaining subgroups"):
            for done, label in enumerate(chosen):
                inputs.progress.advance(done, len(chosen), "classes")
                shown = by_class[label][:_MOST_ROWS]
                explanations = _explanations(inputs, inputs.vlm, half, label, shown)
                for at, told in enumerate(words.embedded(explanations, label) if words else explanations):
                    by_class[label][at] = replace(shown[at], explanation=told)
    if words:
        with inputs.progress.stage("name", "Naming subgroups"):
            by_class = {label: words.named(found, label) for label, found in by_class.items()}
    whole = tuple(one.decomposition for one in classes if one.decomposition.problem)
    return Subgroups(tuple(chain.from_iterable(by_class.values())), whole)


def _divided(inputs: Inputs, half: StoredHalf, words: Words | None) -> tuple[Divided, ...]:
    settings, seed, head = inputs.settings.subgroups, inputs.settings.seed, half.extracted.head
    vectors = {label: words.class_similarity(label) if words else None for label in half.labels}
    jobs = {label: partial(divide, head, vector, settings, seed) for label, vector in vectors.items()}
    key = (half.extracted.key, head.weight, head.logits(np.zeros((1, head.weight.shape[2]))), half.rows)
    how = (inputs.table.labels[half.rows], list(vectors.values()), settings.delta, settings.assignment, seed)
    stage = Stage(inputs.run.stages, "subgroups", tuple[Divided, ...], key, how)
    return stage.load_or(lambda: tuple(half.each(jobs).values()))


def _explanations(
    inputs: Inputs, vlm: LanguageModel, half: StoredHalf, label: int, subgroups: Sequence[Candidate]
) -> list[Explanation]:
    table, settings, rng = inputs.table, inputs.settings.subgroups, inputs.rng(f"explain {label}")
    rows = half.rows_of(label)
    observed = half.extracted.observed(rows)
    queues: list[Ints] = [rng.permutation(rows[one.rule.holds(observed)]) for one in subgroups]

    def shown(turn: int) -> Rows:
        drawn = (np.roll(queue, -turn * settings.images)[: settings.images] for queue in queues)
        return [list(map(table.image, some)) for some in drawn]

    return explain(vlm, inputs.classifier.classes.names[label], map(shown, range(settings.rounds)))
