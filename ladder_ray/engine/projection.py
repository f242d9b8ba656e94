"""The projection from features to embeddings, fitted once for each sample."""

from functools import partial

from ladder_ray.core.examples import Sample
from ladder_ray.discover.projection import Projection, fit_projection
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.stages import Stage


def cached_projection(runtime: Runtime, sample: Sample) -> Projection:
    arrays = (sample.examples.observed.features, sample.embeddings, sample.examples.strata)
    stage = Stage(runtime.out.stages, "projection", Projection, arrays)
    return stage.load_or(lambda: runtime.fit(partial(fit_projection, *arrays), arrays[0].size + arrays[1].size))
