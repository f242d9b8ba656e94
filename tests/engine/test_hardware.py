import os
import signal

import joblib
import pytest
import ray
import torch

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import RaySettings
from ladder_ray.engine.cluster import Cluster, Pool
from ladder_ray.engine.hardware import use_cores_in_job
from ladder_ray.engine.train import fit
from ladder_ray.engine.worker_check import WorkerCheck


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
    found = fit(Cluster(cluster.log), threads, 0, RaySettings(train_workers=1), Location.of(tmp_path))
    assert (found, signal.getsignal(signal.SIGINT)) == ({joblib.cpu_count()}, handler)
