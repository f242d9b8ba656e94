"""A model's pass over files that stores nothing: in this process or, when there is enough work, on a pool of actors."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from ladder_ray.core.arrays import chunks
from ladder_ray.core.devices import keeping_to
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import RaySettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained
from ladder_ray.engine.pools import Row, on_actors, until_done
from ladder_ray.engine.worker_check import WorkerCheck

_WORTH_ACTORS = 2000  # files, which a CPU takes longer to classify than actors take to start
_BATCHES_IN_A_BLOCK = 4
Builder = Callable[[], Callable[[Sequence[str]], pa.Table]]  # loads a model that makes a table of some files' paths


class FileActor:
    def __init__(self, build: Any, worker_check: WorkerCheck) -> None:
        import ray

        worker_check.check()
        self._work = ray.get(build)()

    def __call__(self, row: Row) -> Row:
        table, sink = self._work([str(path) for path in row["paths"]]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return {"block": row["block"], "table": sink.getvalue().to_pybytes()}


def map_files(
    build: Builder, root: Location, paths: Sequence[str], settings: RaySettings, progress: Progress
) -> list[pa.Table]:
    """A table for each block of the files, in their order."""
    blocks = [paths[at] for at in chunks(len(paths), _BATCHES_IN_A_BLOCK * settings.batch_size)]
    tables, done = dict[int, pa.Table](), 0
    with ExitStack() as stack:
        stack.enter_context(keeping_to(settings.gpus))
        results: Iterable[tuple[int, pa.Table]] | None = None
        if settings.extract_on == "actors" or (settings.extract_on == "auto" and len(paths) >= _WORTH_ACTORS):
            cluster = stack.enter_context(Cluster(stack.enter_context(_log_kept_on_failure()), settings.gpus))
            sample = next((file for path in paths if (file := root / path).is_file()), root)
            check = WorkerCheck({f"the images {root}": sample})
            if settings.extract_on == "actors" or _can_spread(cluster, check, progress):
                rows = {at: pa.Table.from_pylist([{"block": at, "paths": block}]) for at, block in enumerate(blocks)}
                results = until_done(cluster, "Classifying", rows, partial(_run_pool, cluster, build, check))
        for number, table in results or enumerate(map(build(), blocks)):
            tables[number], done = table, done + len(blocks[number])
            progress.advance(done, len(paths), "images")
    return [tables[number] for number in range(len(blocks))]


@contextmanager
def _log_kept_on_failure() -> Iterator[Location]:
    folder = Location.of(tempfile.mkdtemp(prefix="ladder-"))
    yield folder / "ray.log"
    folder.remove()


def _can_spread(cluster: Cluster, check: WorkerCheck, progress: Progress) -> bool:
    """On one machine, this process uses all the cores by itself, but only one GPU."""
    if cluster.is_local:
        return cluster.gpus > 1
    try:
        with cluster.working(), explained("Checking the workers", cluster.log):
            check.check_everywhere()
    except InputError as error:
        progress.say(f"{error} Until then, this machine does the work alone.")
        return False
    return True


def _run_pool(
    cluster: Cluster, build: Builder, check: WorkerCheck, blocks: list[pa.Table]
) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
    import ray

    if (pool := cluster.pool()).gpus:
        cluster.await_gpus(1)
    for row in on_actors(blocks, FileActor, (ray.put(build), check), pool):
        yield row["block"], (row["block"], pa.ipc.open_stream(row["table"]).read_all())
