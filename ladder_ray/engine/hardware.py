"""The GPUs, cores and memory that a process can really use. PyTorch is imported only where a GPU is in question."""

import json
import os
import socket
import sys
from pathlib import Path

from ladder_ray.core.devices import forbid_gpus
from ladder_ray.core.errors import InputError

THREADS_VARIABLE = "OMP_NUM_THREADS"


def usable_gpus() -> int:
    """How many GPUs CUDA can use. `device_count` alone asks NVML, which also counts those with too old a driver."""
    import torch

    return count if (count := torch.cuda.device_count()) and torch.cuda.is_available() else 0


def driver_problem() -> str:
    """A message if this machine has GPUs that CUDA cannot use, and otherwise an empty string."""
    import torch

    if usable_gpus() or not torch.cuda.device_count():
        return ""
    return (
        f"PyTorch cannot use the GPUs of {socket.gethostname()}. Install an NVIDIA driver that supports CUDA "
        f"{torch.version.cuda}, or a build of PyTorch for the driver that is there."
    )


def check_assigned_gpus() -> None:
    """On a worker: keep to the GPUs that Ray gave it, since Ray hides none from an actor that was given none.

    Stop if they are unusable, and take to the cores if they are only declared.
    """
    import ray

    if not ray.is_initialized():
        return
    if not ray.get_gpu_ids():
        if ray.get_runtime_context().get_actor_id():  # the process of a task may be given a GPU later
            forbid_gpus()
    elif not usable_gpus():
        if problem := driver_problem():
            raise InputError(problem)
        here = ray.get_runtime_context().get_node_id()
        share_cores(next(int(node["Resources"]["GPU"]) for node in ray.nodes() if node["NodeID"] == here))


def share_cores(processes: int) -> None:
    """Give this process its share of the machine's cores. Ray gives one thread to whatever reserves under two CPUs."""
    import joblib
    from threadpoolctl import threadpool_limits

    threads = max(1, joblib.cpu_count() // processes)
    os.environ[THREADS_VARIABLE] = str(threads)  # for the libraries that are yet to be loaded
    threadpool_limits(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)


def use_cores_in_job() -> None:
    """A Ray job inherits the one thread of the actor that starts it. Use every core, unless the job set a number."""
    if (job := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")) and os.environ.get(THREADS_VARIABLE) == "1":
        runtime_env = json.loads(job).get("runtime_env") or {}
        if THREADS_VARIABLE not in (runtime_env.get("env_vars") or {}):
            share_cores(1)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or the lowest limit of this process's control groups, as in a container or Slurm job."""
    import psutil

    limits, listing = [int(psutil.virtual_memory().total)], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.is_file() else ():
        _, controllers, path = line.split(":", 2)
        name, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(path.lstrip("/"))
        files = (root / "sys/fs/cgroup" / controllers / folder / name for folder in (group, *group.parents))
        values = (file.read_text().strip() for file in files if os.access(file, os.R_OK))
        limits += [int(value) for value in values if value.isdigit()]
    return min(limits)
