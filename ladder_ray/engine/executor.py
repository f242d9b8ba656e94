"""Work on stored vectors, spread over the cluster's CPUs as Ray tasks once there is enough of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ladder_ray.core.progress import Progress
from ladder_ray.engine.cluster import WORKER_ENVIRONMENT, Cluster
from ladder_ray.engine.failures import explained
from ladder_ray.engine.worker_check import WorkerCheck

SMALL_PASS = 100_000_000  # numbers to read; below it, starting workers takes longer than it saves
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class RayExecutor:
    """An `Executor` that runs Ray tasks. With no cluster, the work is done in this process."""

    cluster: Cluster | None
    progress: Progress

    @classmethod
    def for_numbers(cls, numbers: int, cluster: Cluster, progress: Progress) -> "RayExecutor":
        return cls(cluster if numbers >= SMALL_PASS else None, progress)

    def __call__(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        if self.cluster and len(items) > 1:
            with self.cluster.working(), explained("A pass over the features", self.cluster.log):
                return self._on(self.cluster, work, items)
        found = []
        for item in items:
            found.append(work(item))
            self.progress.advance(len(found), len(items), "batches")
        return found

    def _on(self, cluster: Cluster, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Keeps a bounded number of tasks in flight. Ray runs a task again if its worker or its node dies."""
        import ray

        task = ray.remote(_run).options(runtime_env={"env_vars": WORKER_ENVIRONMENT})
        shared, most = ray.put(work), cluster.tasks_at_once()
        running, found = dict[Any, int](), dict[int, U]()
        while len(found) < len(items):
            for at in range(len(found) + len(running), min(len(items), len(found) + most)):
                running[task.remote(shared, items[at], cluster.worker_check)] = at
            (done,), _ = ray.wait(list(running))
            found[running.pop(done)] = ray.get(done)
            self.progress.advance(len(found), len(items), "batches")
        return [found[at] for at in range(len(items))]


def _run(work: Callable[[Any], Any], item: Any, worker_check: WorkerCheck) -> Any:
    worker_check.check()
    return work(item)
