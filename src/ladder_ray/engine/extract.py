"""Run models over images with a Ray Data actor pool, into Parquet shards."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Ints, Texts, chunks
from ladder_ray.core.errors import LadderError
from ladder_ray.core.location import Location
from ladder_ray.engine.blocks import Block, Decode, Embed, Job
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained
from ladder_ray.models.view import View
from ladder_ray.store.shards import Shard

_BLOCK_BYTES = 64 * 2**20
_SHARDS = TypeAdapter(tuple[Shard, ...])


class ModelActor:
    def __init__(self, jobs: Any, batch_size: int) -> None:
        import ray

        self._embed = Embed(ray.get(jobs), batch_size)

    def __call__(self, block: Block) -> Block:
        return {"shards": np.array([_SHARDS.dump_json(tuple(self._embed(block))).decode()], dtype=object)}


def extract(
    cluster: Cluster, jobs: Sequence[Job], root: Location, paths: Texts, parts: Sequence[Ints], batch_size: int
) -> Iterator[tuple[Shard, ...]]:
    """Decode each image once for all the jobs. Yield each block's shards, one for each job, as they are written.

    `parts` list positions in `paths`, in the order to store them. No block mixes two parts, so not even the rounding
    of one part's vectors depends on another's images.
    """
    pool, views = cluster.pool(), tuple(job.view for job in jobs)
    blocks = [
        pa.table({"row": part[at], "path": pa.array(paths[part[at]], pa.string())})
        for part in parts
        for at in chunks(len(part), _block_size(len(part), views, batch_size))
    ]
    actors = min(pool.actors, len(blocks))
    with cluster.working(), explained("Extraction", cluster.log):
        import ray.data

        decode = Decode(root, views)
        dataset: ray.data.Dataset = ray.data.from_arrow(blocks)
        dataset.context.enable_progress_bars = False
        # With like resources Ray fuses decoding into the actors. Beside GPU actors it spreads over the CPUs.
        dataset = dataset.map_batches(decode.__call__, batch_size=None, num_cpus=pool.cpus or 1).map_batches(
            ModelActor,
            fn_constructor_args=(ray.put(jobs), batch_size),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        seen = 0
        for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            for shards in map(_SHARDS.validate_json, batch["shards"]):
                seen += shards[0].images
                yield shards
    if seen != sum(map(len, parts)):
        raise LadderError(f"Extraction returned {seen} of {sum(map(len, parts))} images. Ray's log is {cluster.log}.")


def _block_size(count: int, views: Sequence[View], batch_size: int) -> int:
    """Whole batches: few enough to fit in memory, and for a small job few enough to keep the actors level."""
    images = min(_BLOCK_BYTES // sum(math.prod(view.input_size) for view in views), count // 16)
    return max(1, images // batch_size) * batch_size
