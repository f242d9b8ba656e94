"""Whether workers see what the driver sees. PyTorch is imported only on GPUs, so that asking is quick."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.engine.hardware import check_assigned_gpus, driver_problem, usable_gpus

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerCheck:
    """`sentinels` maps a description of each place that workers need to a file or folder that must exist in it."""

    sentinels: Mapping[str, Location] = field(default_factory=dict)

    def check(self) -> None:
        """On a worker. Every actor calls it as it starts, since the cluster may have grown."""
        check_assigned_gpus()
        for what, sentinel in self.sentinels.items():
            try:
                problem = "" if sentinel.exists() else "it is not there"
            except OSError as error:
                problem = first_line(error).rstrip(".")
            if problem:
                advice = (
                    "Give every node the store's credentials."
                    if sentinel.is_remote
                    else "Put it on S3, on GCS, or on a disk that every node mounts at the same path."
                )
                raise InputError(f"A worker on {socket.gethostname()} cannot reach {what}: {problem}. {advice}")

    def check_everywhere(self) -> None:
        """On the driver: ask each other node that can take work."""
        import ray

        _on_nodes_with({"CPU", "GPU"}, lambda: self.check(), skip=ray.get_runtime_context().get_node_id())


def model_places(*names: str | None) -> dict[str, Location]:
    """Those of some models that are folders, on a disk or in a store. A worker fetches any other from the hub."""
    return {f"the model {name}": Location.of(name) for name in names if name and ("://" in name or Path(name).is_dir())}


def hosts_without_gpus() -> list[str]:
    """On the driver: the machines whose GPUs are only declared to Ray. Real ones that CUDA cannot use are an error."""
    return sorted(set(filter(None, _on_nodes_with({"GPU"}, _host_if_without_gpus))))


def _host_if_without_gpus() -> str:
    if problem := driver_problem():
        raise InputError(problem)
    return "" if usable_gpus() else socket.gethostname()


def _on_nodes_with(resources: set[str], question: Callable[[], T], skip: str = "") -> list[T]:
    import ray
    from ray.exceptions import NodeDiedError, TaskUnschedulableError, WorkerCrashedError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task, answers = ray.remote(question), []
    asked = [
        task.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != skip and resources & set(node["Resources"])
    ]
    for answer in [one.remote() for one in asked]:
        with suppress(NodeDiedError, TaskUnschedulableError, WorkerCrashedError):  # it has left the cluster
            answers.append(ray.get(answer))
    return answers
