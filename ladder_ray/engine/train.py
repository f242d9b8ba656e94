"""Run a fit on Ray Train's workers, or, when it is small and Ray is local, in this process."""

import os
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch

from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import ProcessGroup, SingleProcess
from ladder_ray.core.settings import RaySettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained, loader_errors_unwrapped
from ladder_ray.engine.hardware import THREADS_VARIABLE, share_cores
from ladder_ray.engine.signals import handlers_protected

SMALL_FIT = 100_000_000  # numbers in the training set; below it, starting Ray Train takes longer than it saves
# If the network drops Ray Train's call that starts a worker, Ray takes that worker to have finished, with no result.
_NOT_STARTED = "A Ray Train worker did not start its work, perhaps because the network failed. Run the command again."
_TO_START = timedelta(minutes=2)
T = TypeVar("T")


class TorchProcessGroup:
    def __init__(self) -> None:
        self.rank = torch.distributed.get_rank()
        self.size = torch.distributed.get_world_size()

    def all_reduce(self, values: Floats) -> Floats:
        summed = torch.tensor(values)
        torch.distributed.all_reduce(summed)
        return np.asarray(summed.numpy())


def fits_here(cluster: Cluster, numbers: int, settings: RaySettings) -> bool:
    """Whether a fit to so many numbers is done in this process, since it is not worth starting workers."""
    return settings.fit_on == "driver" or (settings.fit_on == "auto" and cluster.is_local and numbers < SMALL_FIT)


def fit(cluster: Cluster, job: Callable[[ProcessGroup], T], settings: RaySettings, scratch: Location) -> T:
    """Run `job` on every worker of a process group, and return the first worker's result."""
    return _on_workers(cluster, job, settings.train_workers, False, scratch)


def fit_network(
    cluster: Cluster,
    job: Callable[[ProcessGroup], T],
    settings: RaySettings,
    scratch: Location,
    batch_size: int | None = None,
) -> T:
    """Like `fit`, but with a worker on each GPU where there are any."""
    if settings.fit_on == "driver":
        with loader_errors_unwrapped():
            return job(SingleProcess())
    workers = cluster.gpus or settings.train_workers
    if batch_size:  # batch norm needs two images
        workers = min(workers, batch_size // 2)
    return _on_workers(cluster, job, workers, bool(cluster.gpus), scratch)


def _on_workers(cluster: Cluster, job: Callable[[ProcessGroup], T], workers: int, gpus: bool, scratch: Location) -> T:
    pool, name = cluster.pool(), f"fit-{uuid.uuid4().hex}"
    with cluster.working(), explained("Fitting", cluster.log):
        import ray.train
        from ray.train.torch import TorchConfig, TorchTrainer

        if gpus:
            cluster.await_gpus(workers)
        cpus = min(1, (pool.cpus or 1) * pool.actors / workers)  # a worker must fit on the smallest node
        threads_are_set = cluster.is_local and THREADS_VARIABLE in os.environ
        trainer = TorchTrainer(
            _work,
            train_loop_config={"job": ray.put(job), "reach": cluster.worker_check, "threads_are_set": threads_are_set},
            torch_config=TorchConfig(backend="cpu:gloo,cuda:nccl" if gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=gpus,
                resources_per_worker={"CPU": cpus},
                placement_strategy="PACK" if gpus else "SPREAD",  # workers on one node would share its cores
            ),
            run_config=ray.train.RunConfig(name=name, storage_path=scratch.path, storage_filesystem=scratch.filesystem),
        )
        try:
            with handlers_protected():
                result: Any = trainer.fit()
        except SystemExit as error:  # Ray Train answers Ctrl-C by exiting with status 0, as if it had finished
            if error.code:
                raise
            raise KeyboardInterrupt from None
    if result.return_value is None:
        raise LadderError(_NOT_STARTED)
    return cast(T, result.return_value[0])


def await_workers(limit: timedelta) -> None:
    """Fail unless every worker calls this. A plain sum would wait half an hour for one that never does."""
    try:
        torch.distributed.all_reduce(torch.zeros(1), async_op=True).wait(limit)
    except RuntimeError as error:
        raise LadderError(_NOT_STARTED) from error


def _work(config: dict[str, Any]) -> Any:
    """The result is in a tuple, which tells it from the None of a worker that never started."""
    import ray.train

    await_workers(_TO_START)
    config["reach"].check()
    if not config["threads_are_set"]:
        share_cores(ray.train.get_context().get_local_world_size())
    return (ray.get(config["job"])(TorchProcessGroup()),)
