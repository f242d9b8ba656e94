"""The candidates from subgroups: each class of val is decomposed, and a VLM may explain the weakest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Slice
from ladder_ray.core.splits import random_stream
from ladder_ray.discover.naming.names import embed_explanations
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sources.subgroups.decomposition import REVISION, ClassSubgroups, find_subgroups
from ladder_ray.discover.sources.subgroups.explanation import Rows, explain
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.stages import Stage

_MOST_EXPLAINED = 8  # subgroups of a class: each is a row of the one picture that the VLM sees


def propose_subgroups(
    runtime: Runtime,
    val: StoredClasses,
    projection: Projection | None,
    phrases: PhraseBank | None,
    classes: Sequence[str],
    vlm: LanguageModel | None,
    settings: Settings,
) -> list[ClassSubgroups]:
    chosen, progress, similarity = settings.subgroups, runtime.progress, {}
    if not chosen.enabled or settings.discover.finder != "ladder":
        return []
    with progress.stage("decompose", "Splitting each class into subgroups"):
        if chosen.class_similarity and phrases and projection:
            similarity = {label: projection.fold(phrases.class_embeddings[label]) for label in val.labels}
        found = {divided.label: divided for divided in _decompose(runtime, val, similarity, settings)}
    weak = sorted(
        (divided for divided in found.values() if divided.excess_errors > 0), key=lambda divided: -divided.excess_errors
    )
    if vlm and (explained := weak[: chosen.explained_classes]):
        with progress.stage("explain", "Explaining subgroups"):
            for done, divided in enumerate(explained):
                progress.advance(done, len(explained), "classes")
                label, slices = divided.label, list(divided.slices)
                replies = explain(
                    vlm, classes[label], _rounds_of_images(val, label, slices[:_MOST_EXPLAINED], settings)
                )
                if replies and phrases:
                    replies = embed_explanations(replies, label, phrases)
                for place, explanation in enumerate(replies):
                    slices[place] = Slice(replace(slices[place].attribute, explanation=explanation), label)
                found[label] = replace(divided, slices=tuple(slices))
    return list(found.values())


def _decompose(
    runtime: Runtime, val: StoredClasses, similarity: Mapping[int, Floats], settings: Settings
) -> tuple[ClassSubgroups, ...]:
    """A class's `similarity`, dotted with an image's features, says how like the class's name the image is."""
    features, head, chosen, seed = val.features, val.features.head, settings.subgroups, settings.seed
    jobs = {label: partial(find_subgroups, head, similarity.get(label), chosen, seed) for label in val.labels}
    key = (features.key, head.weight, head.logits(np.zeros((1, head.weight.shape[2]))), val.rows)
    how = (features.table.labels[val.rows], list(similarity.values()), chosen.delta, chosen.assignment, seed)
    stage = Stage(runtime.out.stages, "decompositions", tuple[ClassSubgroups, ...], key, how, REVISION)
    return stage.load_or(lambda: tuple(val.each(jobs).values()))


def _rounds_of_images(val: StoredClasses, label: int, subgroups: Sequence[Slice], settings: Settings) -> Iterator[Rows]:
    """For each round of an explanation, a few fresh images of each subgroup."""
    rows, count, rng = val.rows_of(label), settings.subgroups.images, random_stream(settings.seed, f"explain {label}")
    observed = val.features.observed(rows)
    queues = [rng.permutation(rows[part.attribute.scorer.holds(observed)]) for part in subgroups]
    for turn in range(settings.subgroups.rounds):
        yield [list(map(val.features.table.image, np.roll(queue, -turn * count)[:count])) for queue in queues]
