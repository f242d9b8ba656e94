"""The projection from features to embeddings, fitted once for each sample."""

from functools import partial

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.examples import Sample
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.share import Share
from ladder_ray.discover.projection import Projection, fit_projection
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import embedding_shards
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.shards import Places
from ladder_ray.run.stages import Stage


def cached_projection(
    runtime: Runtime, encoder: LazyEncoder, features: FeatureSet, rows: Ints, sample: Sample
) -> Projection:
    """`sample` is of these `rows`."""
    vectors, embeddings, strata = sample.examples.observed.features, sample.embeddings, sample.examples.strata

    def fit() -> Projection:
        if runtime.fits_here(vectors.size + embeddings.size):
            return fit_projection(vectors, embeddings, strata)
        embedded = embedding_shards(runtime, encoder, features.table, rows).places(np.arange(len(rows)))
        return runtime.fit(partial(fit_from_shards, features.shards.places(rows), embedded, strata))

    return Stage(runtime.out.stages, "projection", Projection, (vectors, embeddings, strata)).load_or(fit)


def fit_from_shards(features: Places, embeddings: Places, strata: Ints, process_group: ProcessGroup) -> Projection:
    share = Share.of(features.stored_order, process_group)
    return fit_projection(features.vectors_of(share), embeddings.vectors_of(share), strata, share)
