"""Subgroups as candidates: each class of the proposing half decomposed, then explained and named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.data.images import read_image
from ladder_ray.discover.explanation import Rows, explain
from ladder_ray.discover.subgroups import Decomposition, decompose, subgroup_candidates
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
    settings, by_class, to_gain = inputs.settings, dict[int, list[Candidate]](), dict[int, int]()
    if not settings.subgroups.enabled:
        return Subgroups()
    with inputs.progress.stage("decompose", "Decomposing the classes"):
        decompositions = _decompositions(inputs, half, words if settings.subgroups.class_similarity else None)
        for one in decompositions:
            examples = half.of(one.label)
            by_class[one.label] = found = subgroup_candidates(one, examples)
            if weak := [candidate.rule.holds(examples.observed) for candidate in found if candidate.tested]:
                to_gain[one.label] = int(examples.errors[np.any(weak, axis=0)].sum())
    chosen = sorted(to_gain, key=lambda label: -to_gain[label])[: settings.subgroups.explained_classes]
    if inputs.vlm and chosen:
        with inputs.progress.stage("explain", "Explaining subgroups"):
            for done, label in enumerate(chosen):
                inputs.progress.advance(done, len(chosen), "classes")
                shown = by_class[label][:_MOST_ROWS]
                explanations = _explanations(inputs, inputs.vlm, half, label, shown)
                for at, told in enumerate(words.embedded(explanations, label) if words else explanations):
                    by_class[label][at] = replace(shown[at], explanation=told)
    candidates = [one for found in by_class.values() for one in found]
    if words:
        with inputs.progress.stage("name", "Naming subgroups"):
            candidates = [words.named(one) if one.tested else one for one in candidates]
    return Subgroups(tuple(candidates), tuple(one for one in decompositions if one.problem))


def _decompositions(inputs: Inputs, half: StoredHalf, words: Words | None) -> tuple[Decomposition, ...]:
    settings, seed = inputs.settings.subgroups, inputs.settings.seed
    vectors = [words.class_similarity(label) if words else None for label in half.labels]

    def each() -> Iterator[Decomposition]:
        for done, (label, vector) in enumerate(zip(half.labels, vectors, strict=True)):
            inputs.progress.advance(done, len(vectors), "classes")
            examples = half.of(label)
            features = examples.observed.features
            similarity = None if vector is None else features @ vector
            yield decompose(examples, half.extracted.head.logits(features), similarity, settings, seed)

    key = (
        half.extracted.key,
        half.extracted.head.bias,
        half.rows,
        inputs.table.labels[half.rows],
        vectors,
        settings.delta,
        settings.assignment,
    )
    return Stage(inputs.run.stages, "subgroups", tuple[Decomposition, ...], key, seed).load_or(lambda: tuple(each()))


def _explanations(
    inputs: Inputs, vlm: LanguageModel, half: StoredHalf, label: int, subgroups: Sequence[Candidate]
) -> list[Explanation]:
    table, settings, rng = inputs.table, inputs.settings.subgroups, inputs.rng(f"explain {label}")
    rows = half.rows[table.labels[half.rows] == label]
    observed = half.extracted.observed(rows)
    queues: list[Ints] = [rng.permutation(rows[one.rule.holds(observed)]) for one in subgroups]

    def shown(turn: int) -> Rows:
        drawn = (np.roll(queue, -turn * settings.images)[: settings.images] for queue in queues)
        return [[read_image(table.root / path) for path in table.paths[some]] for some in drawn]

    return explain(vlm, inputs.classifier.classes.names[label], map(shown, range(settings.rounds)))
