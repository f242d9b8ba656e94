"""Blocks of work on a pool of Ray Data actors, which is replaced when one of them or its node dies."""

import traceback
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from ladder_ray.core.errors import LadderError, first_line
from ladder_ray.engine.cluster import WORKER_ENVIRONMENT, Cluster, Pool
from ladder_ray.engine.failures import explained, is_a_death

_MOST_FAILED_POOLS = 3  # in a row that finish no block, after which the fault is taken to be the work's own
Row = dict[str, Any]  # to Ray Data a whole block is one row, so that it neither splits nor joins them
T = TypeVar("T")
U = TypeVar("U")


def until_done(
    cluster: Cluster, work: str, blocks: Mapping[int, T], run_pool: Callable[[list[T]], Iterable[tuple[int, U]]]
) -> Generator[U, None, None]:
    """Yield each block's result once, as it comes. `run_pool` yields each with its block's number.

    After a death a new pool takes the blocks that are left. Ray's own restarts would wait for ever for a lost node's
    resources, and would never give up on a block that kills every worker.
    """
    left, failures = dict(blocks), 0
    with cluster.working(), explained(work, cluster.log):
        from ray.exceptions import RayError

        while left:
            before, why = len(left), "Blocks went missing."
            try:
                for number, result in run_pool(list(left.values())):
                    if left.pop(number, None) is not None:
                        yield result
            except RayError as error:
                if not is_a_death(error):
                    raise
                traceback.print_exc()
                why = first_line(error)
            failures = failures + 1 if len(left) == before else 0
            if failures == _MOST_FAILED_POOLS:
                raise LadderError(
                    f"{work} failed: its workers died {failures} times with nothing done. {why} If memory is short, "
                    f"lower ray.batch_size. Ray's log is {cluster.log}."
                )


def on_actors(
    blocks: Sequence[pa.Table],
    actor: type,
    arguments: Sequence[object],
    pool: Pool,
    threads: int = 1,
    first: Callable[[Row], Row] | None = None,
) -> Iterable[Row]:
    """The rows that a pool makes of one-row tables. Each actor is built from the `arguments`.

    A step that comes `first` runs as tasks, on any of the cluster's CPUs.
    """
    import ray.data

    dataset: Any = ray.data.from_arrow(list(blocks))
    if first:
        dataset = dataset.map(first, num_cpus=1)
    context = dataset.context
    context.enable_progress_bars = False
    context.retried_map_errors, context.max_map_retries = list(context.retried_io_errors), 5
    done = dataset.map(
        actor,
        fn_constructor_args=tuple(arguments),
        compute=ray.data.ActorPoolStrategy(
            size=min(pool.actors, len(blocks)),
            max_tasks_in_flight_per_actor=2 * threads,
            max_concurrent_calls_per_actor=threads,
            enable_true_multi_threading=threads > 1,
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        max_restarts=0,  # Ray deprecates such options, but has no named parameter for this one yet
        runtime_env={"env_vars": WORKER_ENVIRONMENT},
    )
    for batch in done.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
        yield from batch.to_pylist()
