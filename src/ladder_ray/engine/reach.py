"""Whether workers see what the driver sees. Nothing here imports PyTorch, so that asking is quick."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location


@dataclass(frozen=True)
class Reach:
    """For each place that workers need, as a message should name it, a file or folder that shows it to be there."""

    witnesses: Mapping[str, Location] = field(default_factory=dict)

    def check(self) -> None:
        """On a worker. Every actor calls it as it starts, since the cluster may have grown."""
        for what, witness in self.witnesses.items():
            try:
                problem = "" if witness.exists() else "it is not there"
            except OSError as error:
                problem = first_line(error).rstrip(".")
            if problem:
                advice = (
                    "Give every node the store's credentials."
                    if witness.is_remote
                    else "Put it on S3, on GCS, or on a disk that every node mounts at the same path."
                )
                raise InputError(f"A worker on {socket.gethostname()} cannot reach {what}: {problem}. {advice}")

    def check_everywhere(self) -> None:
        """On the driver: ask each other node that can take work."""
        import ray
        from ray.exceptions import NodeDiedError, TaskUnschedulableError, WorkerCrashedError
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here, task = ray.get_runtime_context().get_node_id(), ray.remote(_check)
        asked = [
            task.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            for node in ray.nodes()
            if node["Alive"] and node["NodeID"] != here and {"CPU", "GPU"} & set(node["Resources"])
        ]
        for answer in [one.remote(self) for one in asked]:
            try:
                ray.get(answer)
            except (NodeDiedError, TaskUnschedulableError, WorkerCrashedError):
                continue  # it has left the cluster


def _check(reach: Reach) -> None:
    reach.check()
