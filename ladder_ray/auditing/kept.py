"""Stage: find the user's kept slices in these images. They take no part in discovery or in the repair."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.auditing.records import KeptMembers, Model, TaskData
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer, has_classes, why_not
from ladder_ray.run.kept import KeptSlice, read_kept


def read(settings: Settings) -> tuple[KeptSlice, ...]:
    return read_kept(Location.of(settings.slices.file)) if settings.slices.file else ()


def check(
    slices: Sequence[KeptSlice],
    table: Table,
    model: Model,
    encoder: LazyEncoder | None,
    settings: Settings,
) -> None:
    """A slice that could not be tested would look fixed, so it stops the audit before any image is extracted."""
    outputs = [task.classes.names for task in model.tasks]
    for kept in slices:
        why = why_not(kept.detector, table, encoder, has_images=model.classifier.backbone is not None)
        if not any(has_classes(kept, names) for names in outputs):
            own = some([name for names in outputs for name in names])
            why = f"is about {some(list(kept.classes))}, and the model's classes are {own}. Rename them in the file"
        if why:
            raise InputError(f"{settings.slices.file}: the slice {kept.id} {why}.")


def find(
    runtime: Runtime, slices: Sequence[KeptSlice], data: TaskData, encoder: LazyEncoder | None
) -> tuple[KeptMembers, ...]:
    features, classes, found = data.features, data.classes, []
    scorer, rows = (
        TableScorer(runtime, features.table, encoder, features.shards),
        np.flatnonzero(features.shards.readable),
    )
    for kept in (kept for kept in slices if has_classes(kept, classes)):
        members, scores = scorer.members(kept, classes, rows)
        order = np.flatnonzero(members)[np.argsort(-scores[members], kind="stable")]
        found.append(KeptMembers(kept, rows[order], scores[order]))
    return tuple(found)
