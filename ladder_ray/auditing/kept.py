"""Stage: find the user's kept slices in these images. They take no part in discovery or in the repair."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.auditing.records import AuditedClassifier, KeptMembers, Output
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.engine.detection import Scorer, has_classes, why_not
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.kept import KeptSlice, read_kept


def read(settings: Settings) -> tuple[KeptSlice, ...]:
    return read_kept(Location.of(settings.slices.file)) if settings.slices.file else ()


def check(
    slices: Sequence[KeptSlice],
    table: Table,
    classifier: AuditedClassifier,
    encoder: LazyEncoder | None,
    settings: Settings,
) -> None:
    """A slice that could not be tested would look fixed, so it stops the audit before any image is extracted."""
    outputs = [one.classes.names for one in classifier.outputs or (classifier,)]
    for one in slices:
        why = why_not(one.detector, table, encoder, has_images=classifier.backbone is not None)
        if not any(has_classes(one, names) for names in outputs):
            own = some([name for names in outputs for name in names])
            why = f"is about {some(list(one.classes))}, and the model's classes are {own}. Rename them in the file"
        if why:
            raise InputError(f"{settings.slices.file}: the slice {one.id} {why}.")


def find(
    runtime: Runtime, slices: Sequence[KeptSlice], output: Output, encoder: LazyEncoder | None
) -> tuple[KeptMembers, ...]:
    features, classes, found = output.features, output.classifier.classes.names, []
    scorer, rows = Scorer(runtime, features.table, encoder, features.shards), np.flatnonzero(features.shards.readable)
    for one in (one for one in slices if has_classes(one, classes)):
        members, scores = scorer.members(one, classes, rows)
        order = np.flatnonzero(members)[np.argsort(-scores[members], kind="stable")]
        found.append(KeptMembers(one, rows[order], scores[order]))
    return tuple(found)
