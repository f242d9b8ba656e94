"""The candidates from subgroups: each class of val is decomposed, and a VLM may explain the weakest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.protocols import LanguageModel
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Candidate
from ladder_ray.core.splits import random_stream
from ladder_ray.data.table import Table
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.subgroups import embed_explanations
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.subgroups.decomposition import REVISION, ClassSubgroups, Decomposition, find_subgroups
from ladder_ray.discover.subgroups.explanation import Rows, explain
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.stages import Stage

_MOST_EXPLAINED = 8  # subgroups of a class: each is a row of the one picture that the VLM sees


def propose_subgroups(
    runtime: Runtime,
    val: StoredClasses[Table],
    projection: Projection | None,
    phrases: PhraseBank | None,
    classes: Sequence[str],
    vlm: LanguageModel | None,
    settings: Settings,
) -> tuple[list[Candidate], tuple[Decomposition, ...]]:
    """Every subgroup as a candidate, and each class's decomposition."""
    chosen, progress, similarity = settings.subgroups, runtime.progress, {}
    if not chosen.enabled or settings.discover.finder != "ladder":
        return [], ()
    with progress.stage("decompose", "Decomposing the classes"):
        if chosen.class_similarity and phrases and projection:
            similarity = {label: projection.fold(phrases.class_embeddings[label]) for label in val.labels}
        found = {one.decomposition.label: one for one in _decompose(runtime, val, similarity, settings)}
    by_class = {label: one.candidates for label, one in found.items()}
    to_gain = {label: max(one.excess_errors, default=0) for label, one in found.items()}
    weak = [label for label in sorted(found, key=lambda label: -to_gain[label]) if to_gain[label] > 0]
    if vlm and (explained := weak[: chosen.explained_classes]):
        with progress.stage("explain", "Explaining subgroups"):
            for done, label in enumerate(explained):
                progress.advance(done, len(explained), "classes")
                shown = by_class[label][:_MOST_EXPLAINED]
                replies = explain(vlm, classes[label], _rounds_of_images(val, label, shown, settings))
                if replies and phrases:
                    replies = embed_explanations(replies, label, phrases)
                for at, explanation in enumerate(replies):
                    by_class[label][at] = replace(shown[at], explanation=explanation)
    return [*chain.from_iterable(by_class.values())], tuple(one.decomposition for one in found.values())


def _decompose(
    runtime: Runtime, val: StoredClasses[Table], similarity: Mapping[int, Floats], settings: Settings
) -> tuple[ClassSubgroups, ...]:
    """A class's `similarity`, dotted with an image's features, says how like the class's name the image is."""
    features, head, chosen, seed = val.features, val.features.head, settings.subgroups, settings.seed
    jobs = {label: partial(find_subgroups, head, similarity.get(label), chosen, seed) for label in val.labels}
    key = (features.key, head.weight, head.logits(np.zeros((1, head.weight.shape[2]))), val.rows)
    how = (features.table.labels[val.rows], list(similarity.values()), chosen.delta, chosen.assignment, seed)
    stage = Stage(runtime.out.stages, "decompositions", tuple[ClassSubgroups, ...], key, how, REVISION)
    return stage.load_or(lambda: tuple(val.each(jobs).values()))


def _rounds_of_images(
    val: StoredClasses[Table], label: int, subgroups: Sequence[Candidate], settings: Settings
) -> Iterator[Rows]:
    """For each round of an explanation, a few fresh images of each subgroup."""
    rows, count, rng = val.rows_of(label), settings.subgroups.images, random_stream(settings.seed, f"explain {label}")
    observed = val.features.observed(rows)
    queues = [rng.permutation(rows[one.rule.holds(observed)]) for one in subgroups]
    for turn in range(settings.subgroups.rounds):
        yield [list(map(val.features.table.image, np.roll(queue, -turn * count)[:count])) for queue in queues]
