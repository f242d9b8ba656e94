"""What the search for causes is given of the encoder."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ladder_ray.auditing.records import AuxiliaryModels, TaskData
from ladder_ray.core.arrays import Floats, chunks
from ladder_ray.core.examples import Sample
from ladder_ray.core.slices import Slice
from ladder_ray.core.views import VIEWS, cells
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.features import extract_embeddings
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.models.preprocessing import Preprocessing

_MEMBERS_TO_NAME = 32  # of a slice, that the encoder should have seen
_ROWS_AT_ONCE = 2048  # whose thumbnails are held together
_LAYOUT = 8  # cells a side


def looks_of(runtime: Runtime, data: TaskData, preprocessing: Preprocessing | None) -> list[Floats]:
    """The sample's tone, its texture, and its layout of light and dark. Each column is standardised."""
    if preprocessing is None:
        return []
    images, rows, parts = TableScorer(runtime, data.features.table, None), data.halves.sampled, []
    for some in chunks(len(rows), _ROWS_AT_ONCE):
        appearance = images.appearance(rows[some], preprocessing)
        layout = cells(appearance.thumbnails.mean(axis=1), _LAYOUT).reshape(len(appearance), -1)
        parts.append((VIEWS["tone"](appearance), VIEWS["texture"](appearance), layout - layout.mean(1, keepdims=True)))
    views = map(np.vstack, zip(*parts, strict=True))
    return [(values - values.mean(axis=0)) / (values.std(axis=0) + 1e-3) for values in views]


def with_members(
    runtime: Runtime, data: TaskData, val: StoredClasses, models: AuxiliaryModels, slices: Sequence[Slice]
) -> Sample:
    """The encoder's sample, and then enough random members of each slice to name it by."""
    assert models.encoder
    features, sampled, unseen = data.features, data.halves.sampled, ~models.seen(data.features.table)
    more = sampled[:0]
    for part in slices:
        rows = val.rows_of(part.label)
        members = rows[part.attribute.scorer.holds(features.observed(rows)) & unseen[rows]]
        is_embedded = np.isin(members, sampled)
        # Half of the sample are the hardest images, which say little of what is typical.
        more = np.union1d(more, members[~is_embedded][: max(_MEMBERS_TO_NAME - is_embedded.sum() // 2, 0)])
    if not len(more):
        return data.sample
    embeddings = np.vstack([data.sample.embeddings, extract_embeddings(runtime, models.encoder, features.table, more)])
    typical = pd.Series(data.sample.weights).groupby(data.sample.examples.labels).mean()
    weights = np.r_[data.sample.weights, typical.reindex(features.table.labels[more], fill_value=1)]
    return features.sample(np.r_[sampled, more], embeddings, weights)
