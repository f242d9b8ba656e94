"""Ladder's own Ray, in a process of its own: how it starts, and what is left when it is stopped."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from machines import descendants, running, until

TWICE = """
import logging, os, signal, sys, tempfile, time
from ladder_ray.core.location import Location
from ladder_ray.engine.cluster import Cluster

for name in ("first", "second"):
    with Cluster(Location.of(sys.argv[1]) / f"{name}.log") as cluster:
        with cluster.working():
            import ray

            logging.getLogger("ray").warning(f"In the {name} run")
            temporary = ray.get(ray.remote(lambda: tempfile.mkdtemp(prefix=name)).remote())
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if name == "second":
            print("Ready", flush=True)
            time.sleep(600)
"""
AS_THE_USER = """
import glob, os, sys
from ladder_ray.core.location import Location
from ladder_ray.engine.cluster import Cluster

os.nice(1)
with Cluster(Location.of(sys.argv[1]) / "ray.log") as cluster, cluster.working():
    import ray

    theirs = ray.get(ray.remote(lambda: os.nice(0)).remote())
    (spilled,) = glob.glob(f"{sys.argv[1]}/*/objects")
    mode = os.stat(os.path.dirname(spilled)).st_mode
print(theirs - os.nice(0), oct(mode)[-3:])
"""
IN_A_FORK = """
import os, signal, subprocess, time
from ladder_ray.engine.signals import handlers_protected

os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
with handlers_protected():
    subprocess.run(["true"], preexec_fn=lambda: None)
    time.sleep(20)
"""
SWALLOWED = """
import signal, time
from ladder_ray.engine import signals

signals._SECONDS_TO_CLEAN_UP = 0.1
with signals.exit_on_signals():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        time.sleep(600)
"""
CHILD = """
import multiprocessing, time
from ladder_ray.engine.signals import exit_on_signals

with exit_on_signals():
    (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))).start()
    time.sleep(0.2)
    child.terminate()
    child.join()
"""


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def reaped_folders(process):
    return [Path(reaper.cmdline()[-1]) for reaper in descendants(process, "engine/reaper.py")]


@pytest.mark.parametrize(
    ("script", "status"), [(IN_A_FORK, -signal.SIGINT), (SWALLOWED, 130), (CHILD, 0)], ids=["fork", "caught", "child"]
)
def test_an_interrupt_is_never_lost_and_a_childs_is_not_taken_for_ours(script, status):
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == status


@pytest.mark.slow
def test_it_starts_twice_under_a_long_tmpdir_and_leaves_nothing_after_sigkill(cluster, tmp_path):
    (scratch := tmp_path / ("scratch" * 15)).mkdir()
    log, environment = tmp_path / "log", os.environ | {"TMPDIR": str(scratch)}
    with running([sys.executable, "-c", TWICE, tmp_path], log, environment) as process:
        until(lambda: process.poll() is not None or "Ready" in log.read_text())
        assert log.read_text() == "Ready\n"
        assert descendants(process, "Agent")
        started, (home,), others = descendants(process), reaped_folders(process), descendants(psutil.Process(), "Agent")
        process.kill()
        until(lambda: not alive(started) and not home.exists(), 20)
    assert alive(others)  # the tests' own Ray is not touched
    assert [len(list(scratch.glob(pattern))) for pattern in ("first*", "second*", "ray/session_2*")] == [1, 1, 2]
    for name, other in (("first", "second"), ("second", "first")):
        text = (tmp_path / f"{name}.log").read_text()
        assert (f"In the {name} run" in text, f"In the {other} run" in text, "Error" in text) == (True, False, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "moment", "number"),
    [
        ("audit", "gcs_server", signal.SIGINT),
        ("serve", "raylet/raylet", signal.SIGTERM),
        ("train", "RayTrainWorker", signal.SIGINT),
    ],
)
def test_a_signal_ends_a_command_within_seconds_and_leaves_nothing(audited, case, tmp_path, command, moment, number):
    arguments = [case, "--model", case / "model", "--out", tmp_path / "out", "--set=encoder.model=null"]
    arguments += ["--set=ray.train_workers=1", "--set=ray.extract_on=actors"]
    arguments = [audited.path, "--port=0"] if command == "serve" else arguments
    with running([sys.executable, "-m", "ladder_ray", command, *arguments], tmp_path / "log") as process:
        until(lambda: process.poll() is not None or descendants(process, moment), pause=0.02)
        started, folders, start = descendants(process), reaped_folders(process), time.monotonic()
        process.send_signal(number)
        assert process.wait(60) == 128 + number, (tmp_path / "log").read_text()
        assert time.monotonic() - start < 15
    assert folders
    until(lambda: not alive(started) and not any(map(Path.exists, folders)), 20)
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_workers_run_at_the_commands_priority_and_spill_into_a_private_folder(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_worker_niceness"}
    command, environment["RAY_TMPDIR"] = [sys.executable, "-c", AS_THE_USER, tmp_path], str(tmp_path)
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.stdout == "0 700\n", done.stderr
