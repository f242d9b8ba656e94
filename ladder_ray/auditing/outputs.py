"""Stage: part an audit into its outputs. A multi-label model has one for each label, and any other model just one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import AuditedClassifier, Discovery, Output
from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Ids, cause_id
from ladder_ray.data.labels import UNLABELLED
from ladder_ray.discover.confounders.groups import can_search
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.feature_set import ImageFeatures


def with_predictions(features: ImageFeatures, progress: Progress) -> ImageFeatures:
    """A multi-label model's are made in `outputs_of`, for one output at a time."""
    if features.table.outputs is not None:
        return features
    with progress.stage("predict", "Classifying from the features"):
        return features.with_predictions()


def outputs_of(
    features: ImageFeatures, halves: ValSplit, embeddings: Floats, classifier: AuditedClassifier
) -> list[Output]:
    """All share the features, the splits and the encoder's sample. Each leaves out the rows that lack its label."""
    table = features.table
    if table.outputs is None:
        sample = features.sample(halves.sampled, embeddings, halves.weights)
        return [Output(classifier, features, np.arange(len(table)), halves, sample)]
    found = []
    for output, labels in zip(classifier.outputs, table.outputs.T, strict=True):
        rows = np.flatnonzero(labels != UNLABELLED)
        own = replace(features.of(replace(table, labels=labels).take(rows)), head=output.head)
        if len(np.unique(own.table.labels[own.val])) == 2:
            own = (own if can_search(own.table.labels[own.val]) else replace(own, appearance=None)).with_predictions()
            part = halves.among(rows)
            sample = own.sample(part.sampled, embeddings[np.isin(halves.sampled, rows)], part.weights)
            found.append(Output(classifier.only(output), own, rows, part, sample))
    if not found:
        raise InputError("No output has both positive and negative images in val. Check the labels.")
    return found


def shared_rate(settings: Settings, outputs: int) -> Settings:
    """The chance of a false cause is that of the whole run, so the outputs share it."""
    rate = settings.confirm.false_discovery_rate / outputs
    return settings.model_copy(update={"confirm": settings.confirm.model_copy(update={"false_discovery_rate": rate})})


def numbered(discoveries: Sequence[Discovery]) -> list[Ids]:
    """Number the causes over all outputs. Each output's first comes before any second, the most excess errors first."""

    def rank(key: tuple[int, int]) -> tuple[int, float]:
        findings = discoveries[key[0]].findings
        weak = (findings[at] for at in discoveries[key[0]].causes[key[1]].weak(findings))
        return key[1], sum(one.inside.hits - one.inside.size * (one.outside.value or 0) for one in weak)

    keys = [(output, place) for output, one in enumerate(discoveries) for place in range(len(one.causes))]
    names = {key: cause_id(at) for at, key in enumerate(sorted(keys, key=rank))}
    starts = np.cumsum([0, *(len(one.findings) for one in discoveries)]).tolist()
    return [Ids(tuple(names[key] for key in keys if key[0] == at), starts[at]) for at in range(len(discoveries))]


def for_repair(settings: Settings, ids: Ids) -> Settings:
    """A repair knows only its own output's causes, and numbers them from 1."""
    lists = {"fair": settings.repair.fair, "forbid": settings.repair.forbid}
    own = {
        key: tuple(cause_id(ids.causes.index(one)) for one in named if one in ids.causes)
        for key, named in lists.items()
    }
    return settings.model_copy(update={"repair": settings.repair.model_copy(update=own)})
