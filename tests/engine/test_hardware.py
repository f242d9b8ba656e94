import os
import signal
import subprocess
import sys

import joblib
import pytest
import ray
import torch

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import RaySettings
from ladder_ray.engine.cluster import Cluster, Pool
from ladder_ray.engine.hardware import usable_memory, use_cores_in_job
from ladder_ray.engine.train import fit
from ladder_ray.engine.worker_check import WorkerCheck
from ladder_ray.models.running import best_device


@pytest.fixture
def old_driver(monkeypatch):
    """As PyTorch answers under a driver that is older than its build needs: NVML counts, and CUDA cannot start."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(Cluster, "is_local", True)


def test_gpus_that_cuda_cannot_use_are_not_counted_and_the_user_is_told_once(old_driver, tmp_path):
    cluster, progress, said = Cluster(Location.of(tmp_path / "log")), Progress(), []
    progress.say = said.append
    for _ in range(2):
        cluster.require(None, {}, progress)
    pool = cluster.pool()
    assert (cluster.gpus, pool) == (0, Pool.on_this_machine(0))
    assert ["Install an NVIDIA driver" in one for one in said] == [True]
    with pytest.raises(InputError, match=r"this machine has 0\. PyTorch cannot use the GPUs"):
        Cluster(cluster.log, gpus=1)


def test_a_worker_that_is_given_such_a_gpu_stops(old_driver, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [0])
    with pytest.raises(InputError, match="PyTorch cannot use the GPUs of"):
        WorkerCheck().check()


def test_a_job_that_asks_for_one_thread_keeps_it(monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}}')
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    use_cores_in_job()
    assert os.environ["OMP_NUM_THREADS"] == "1"


@pytest.mark.slow
def test_a_train_worker_has_the_cores_and_ctrl_c_is_ours_again_afterwards(cluster, tmp_path):
    def threads(_):
        import threadpoolctl

        return {torch.get_num_threads(), *(one["num_threads"] for one in threadpoolctl.threadpool_info())}

    handler = signal.getsignal(signal.SIGINT)
    found = fit(Cluster(cluster.log), threads, RaySettings(train_workers=1), Location.of(tmp_path))
    assert (found, signal.getsignal(signal.SIGINT)) == ({joblib.cpu_count()}, handler)


def test_the_driver_leaves_the_gpus_alone_while_a_command_is_allowed_none(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with Cluster(Location.of(tmp_path / "log"), gpus=0):
        assert best_device().type == "cpu"
    with Cluster(Location.of(tmp_path / "log")):
        assert best_device().type == "cuda"


def test_an_actor_that_was_given_no_gpu_takes_none(cluster):
    class Actor:
        def devices(self):
            torch.cuda.is_available = lambda: True
            before = best_device().type
            WorkerCheck().check()
            return before, best_device().type

    actor = ray.remote(Actor).options(num_cpus=0).remote()
    assert ray.get(actor.devices.remote()) == ("cuda", "cpu")


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": "1000\n"}),
        ("0::/slurm/job/step\n", {"slurm/job/memory.max": "1000\n", "slurm/job/step/memory.max": "max\n"}),
        ("5:cpu,cpuacct:/pod\n4:memory:/pod\n", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_a_containers_limit_is_the_memory_that_may_be_used(tmp_path, groups, files):
    assert usable_memory(tmp_path) > 10**8
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        (Location.of(tmp_path) / "sys/fs/cgroup" / name).write(text.encode())
    assert usable_memory(tmp_path) == 1000


def test_windows_is_refused_in_one_line():
    script = "import os, sys, ladder_ray.cli as cli; del os.register_at_fork; sys.platform = 'win32'; cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "demo", "--out", "run"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (2, 1, True)
