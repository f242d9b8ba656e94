"""Run models over images into Parquet shards, with a Ray Data actor pool or, for a short pass, in the driver."""

import math
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
import torch
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Bools, Ints, chunks
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.location import Location
from ladder_ray.core.settings import RaySettings
from ladder_ray.data.strings import Strings
from ladder_ray.engine.allocator import collected_after, memory_retained
from ladder_ray.engine.blocks import Embed, ExtractionOptions, Job
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.decoding import GPU_THREADS, Block, Decode, Fetch
from ladder_ray.engine.failures import explained
from ladder_ray.engine.hardware import usable_gpus
from ladder_ray.engine.pools import Row, on_actors, until_done
from ladder_ray.engine.worker_check import WorkerCheck
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.shards import Shard

_BLOCK_BYTES = 64 * 2**20  # of pixels, which keeps a block within Ray Data's own target size
_FILES_IN_A_BLOCK = 64  # where they travel whole, since Arrow holds at most 2 GB of them
# Actors take some 20 seconds to start, and gain on the driver's threads only with many cores.
_SHORT_PASS, _SHORT_PASS_ON_ONE_CORE = 30, 300  # seconds


@dataclass(frozen=True)
class Images:
    root: Location
    paths: Strings
    fingerprints: Strings
    # Positions, in the order to store them. No block mixes two parts, so not even the rounding of one part's vectors
    # depends on another's images.
    parts: Sequence[Ints]
    decoding: Decoding = USUAL_DECODING


@dataclass(frozen=True)
class Finished:
    block: int
    images: int
    shards: dict[int, Shard]  # by the job's number


_FINISHED = TypeAdapter(Finished)


class ModelActor:
    def __init__(
        self,
        jobs: Any,
        options: ExtractionOptions,
        expected: Sequence[float],
        worker_check: WorkerCheck,
        decode: Decode | None,
    ) -> None:
        import ray

        worker_check.check()
        self._embed, self._decode = Embed(ray.get(jobs), options, expected), decode

    def __call__(self, row: Row) -> Row:
        block = _block_of(row)
        shards = self._embed(self._decode(block) if self._decode else block)
        return {"finished": _FINISHED.dump_json(Finished(row["block"], len(block["image"]), shards)).decode()}


def _decoded(row: Row, decode: Decode | Fetch) -> Row:
    block = decode(_block_of(row))
    return row | {name: values.tolist() if values.ndim == 1 else values for name, values in block.items()}


def _block_of(row: Row) -> Block:
    return {name: np.asarray(row[name], object if name == "file" else None) for name in row if name != "block"}


def seconds_in_driver(cluster: Cluster, settings: RaySettings) -> float:
    """The longest pass that the driver runs by itself."""
    if settings.extract_on != "auto":
        return math.inf if settings.extract_on == "driver" else 0
    if not cluster.is_local or (cluster.gpus and not usable_gpus()):
        return 0
    return max(_SHORT_PASS, _SHORT_PASS_ON_ONE_CORE / joblib.cpu_count())


def extract(
    cluster: Cluster, jobs: Sequence[Job], images: Images, wanted: Sequence[Bools], options: ExtractionOptions
) -> Generator[Finished, None, None]:
    """Decode each image once for all the jobs that want it, and yield each block as its shards are written."""
    left = dict(enumerate(_blocks(images, wanted, [job.preprocessing for job in jobs], options)))
    if options.in_driver_under:
        # A store may fail for a moment. Actors, where they are allowed, will try again.
        passing = () if math.isinf(options.in_driver_under) else (OSError,)
        with (
            cluster.logged(),
            explained("Extraction", cluster.log),
            memory_retained(),
            collected_after(),
            suppress(*passing),
        ):
            for finished in _run_here(jobs, images, list(left.values()), options, bool(cluster.gpus)):
                del left[finished.block]
                yield finished
        torch.cuda.empty_cache()
    if left:
        yield from until_done(cluster, "Extraction", left, partial(_run_pool, cluster, jobs, images, options))


def _blocks(
    images: Images, wanted: Sequence[Bools], preprocessings: Sequence[Preprocessing], options: ExtractionOptions
) -> Iterator[pa.Table]:
    """One-row tables of paths. A block's size does not depend on what is left, so a resumed pass cuts the same ones."""
    needed, number, batch_size = np.any(wanted, axis=0), 0, options.batch_size
    for part in images.parts:
        # Whole batches: few enough to fit in memory, and for a small job few enough to keep the actors level.
        most = min(_BLOCK_BYTES // sum(math.prod(one.input_size) for one in preprocessings), len(part) // 16)
        most = min(most, _FILES_IN_A_BLOCK) if options.gpu_decoding else most
        left = part[needed[part]]
        for rows in (left[at] for at in chunks(len(left), max(1, most // batch_size) * batch_size)):
            columns = {"path": images.paths[rows].tolist(), "image": images.fingerprints[rows].tolist()}
            wants = {f"wanted{at}": mask[rows].tolist() for at, mask in enumerate(wanted)}
            yield pa.Table.from_pylist([{"block": number, **columns, **wants}])
            number += 1


def _run_here(
    jobs: Sequence[Job], images: Images, blocks: list[pa.Table], options: ExtractionOptions, gpus: bool
) -> Iterator[Finished]:
    """Stops early once the pass proves to be a long one. The first block is not timed: it warms the models up."""
    embed, cores = Embed(jobs, options, [0] * len(jobs)), joblib.cpu_count()
    decode: Decode | Fetch = Decode(images.root, tuple(job.preprocessing for job in jobs), images.decoding)
    if gpus and options.gpu_decoding:
        decode = Fetch(images.root, images.decoding)
    left, timed, seconds = sum(len(table["image"][0]) for table in blocks), 0, 0.0
    for table in blocks:
        (row,), start = table.to_pylist(), time.monotonic()
        block, count = _block_of(row), len(row["image"])
        pieces = ({name: values[at] for name, values in block.items()} for at in chunks(count, -(-count // cores)))
        # Readers silence their own warnings, which may quote a header, but threads would undo each other's filters.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(cores) as threads:
            decoded = list(threads.map(decode, pieces))
        shards = embed({name: np.concatenate([one[name] for one in decoded]) for name in decoded[0]})
        left -= count
        if table is not blocks[0]:
            timed, seconds = timed + count, seconds + time.monotonic() - start
        yield Finished(row["block"], count, shards)
        if timed and left * seconds / timed > options.in_driver_under:
            return


def _run_pool(
    cluster: Cluster, jobs: Sequence[Job], images: Images, options: ExtractionOptions, blocks: list[pa.Table]
) -> Iterator[tuple[int, Finished]]:
    import ray

    pool, decode = cluster.pool(), Decode(images.root, tuple(job.preprocessing for job in jobs), images.decoding)
    first = None
    if pool.gpus:  # decoding spreads over the cluster's CPUs; an actor on a CPU decodes for itself
        cluster.await_gpus(1)
        stage = Fetch(images.root, images.decoding) if options.gpu_decoding else decode
        first = partial(_decoded, decode=stage)
    counts = (sum(sum(block[f"wanted{at}"][0].as_py()) for block in blocks) for at in range(len(jobs)))
    expected = [count / min(pool.actors, len(blocks)) for count in counts]
    threads = GPU_THREADS if pool.gpus else 1
    sent = ray.put([replace(job, loaded=None) for job in jobs])
    arguments = (sent, options, expected, cluster.worker_check, None if pool.gpus else decode)
    for row in on_actors(blocks, ModelActor, arguments, pool, threads, first):
        finished = _FINISHED.validate_json(row["finished"])
        yield finished.block, finished
