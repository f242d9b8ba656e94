"""Jobs on a cluster of several nodes, with their data on S3."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
from helpers import SMALL, free_port, ladder
from machines import BIN

import ladder_ray
from ladder_ray.core.location import Location, concurrently
from ladder_ray.engine.jobs import Jobs

pytestmark = pytest.mark.slow

JOBS = Path(__file__).parents[2] / "jobs"


def started_since(nodes, before, name):
    known = {actor["actor_id"] for actor in before}
    return [one for one in nodes.state("actors") if name in one["class_name"] and one["actor_id"] not in known]


@pytest.mark.long
def test_a_submitted_audit_on_s3_finds_what_a_local_one_does(nodes, s3, case, audited):
    local, remote = Location.of(case), Location.of(s3("the case"))
    concurrently(lambda name: (remote / name).write((local / name).read()), local.files())
    command = ["audit", remote, "--model", remote / "model", "--out", s3("run")]
    before, options = (
        nodes.state("actors"),
        ["--address", nodes.url, "--set", f"encoder.sample={SMALL['encoder.sample']}"],
    )
    with nodes.node(cpus=1) as second:
        done = ladder("submit", *options, "--", *command, environment=nodes.environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Report: {s3('run/report.html')}" in done.stdout

    run = ladder_ray.Run(s3("run"))
    said = {"name", "name_verified", "class_name", "source", "status", "size", "right", "rest_size", "rest_right"}
    assert [one.model_dump(include=said) for one in run.findings.slices] == [
        one.model_dump(include=said) for one in audited.findings.slices
    ]
    assert run.findings.repair.method == audited.findings.repair.method
    pd.testing.assert_frame_equal(run.predictions(), audited.predictions(), atol=0.02, rtol=0)
    assert run.findings.data == str(remote)
    assert "ray.log" in Location.of(run.path).files()

    # The projection, and the heads.
    workers = started_since(nodes, before, "RayTrainWorker")
    assert pd.Series([one["placement_group_id"] for one in workers]).value_counts().tolist() == [2, 2]
    assert {one["node_id"] for one in workers} <= {nodes.worker.node_id, second.node_id}


@pytest.mark.long
def test_plain_ray_job_submit_runs_an_entry_point(nodes, case, tmp_path):
    command = [
        BIN / "ray",
        "job",
        "submit",
        "--address",
        nodes.url,
        "--working-dir",
        JOBS,
        "--",
        "sh",
        "train.sh",
        case,
    ]
    command += ["--model", case / "model", "--out", tmp_path / "model", "--set", "train.epochs=1"]
    done = subprocess.run(command, env=nodes.environment, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "model/model.safetensors").is_file()


def test_a_jobs_log_and_exit_status_come_back(nodes, tmp_path):
    absent = tmp_path / "it's $(absent); `so`"
    command = ["submit", "--address", nodes.url, "--", "audit", absent, "--model", "m", "--out", tmp_path / "run"]
    done = ladder(*command, environment=nodes.environment)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (2, f"Error: The data {absent} does not exist.")


@pytest.fixture
def jobs(nodes, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", nodes.environment["RAY_AUTH_TOKEN"])
    for name in (
        "RAY_ADDRESS",
        "RAY_API_SERVER_ADDRESS",
    ):  # Ray's client prefers either to the address that it is given
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    return Jobs(nodes.url)


def test_a_command_that_runs_as_a_job_has_its_nodes_cores(jobs):
    script = """
import contextlib, os, sys, threadpoolctl, ladder_ray.cli
inherited, sys.argv = os.environ["OMP_NUM_THREADS"], ["ladder", "--version"]
with contextlib.suppress(SystemExit):
    ladder_ray.cli.main()
import numpy, torch
print(inherited, torch.get_num_threads(), min(one["num_threads"] for one in threadpoolctl.threadpool_info()))
"""
    lines, cores = [], joblib.cpu_count()
    assert jobs.follow(jobs.submit(shlex.join([sys.executable, "-c", script])), lines.append) == 0
    assert lines[-1] == f"1 {cores} {cores}"


def test_a_cluster_that_never_answers_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("ladder_ray.engine.jobs._REPLY_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ladder_ray.LadderError, match="timed out"):
        Jobs(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_missing_token_and_another_service_are_named(jobs, nodes, monkeypatch, tmp_path):
    with pytest.raises(ladder_ray.LadderError, match="did not answer as Ray's Jobs API does"):
        Jobs(f"{nodes.url}/elsewhere")
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ladder_ray.InputError, match="asks for a token"):
        Jobs(nodes.url)


def test_a_wrong_token_or_address_is_named(nodes, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "guess")
    with pytest.raises(ladder_ray.InputError, match="refused the token"):
        ladder_ray.submit(["repair", "run"], address=nodes.url)
    with pytest.raises(ladder_ray.LadderError, match="did not answer at"):
        ladder_ray.submit(["repair", "run"], address=f"http://127.0.0.1:{free_port()}")


def test_a_job_from_the_top_of_the_repository_ships_the_package(nodes, pytestconfig):
    script = "import ladder_ray; print('from', ladder_ray.__file__)"
    command = [BIN / "ray", "job", "submit", "--address", nodes.url, "--working-dir", ".", "--", "python", "-c", script]
    done = subprocess.run(
        command,
        cwd=pytestconfig.rootpath,
        env=nodes.environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^from .*working_dir_files.*ladder_ray/__init__.py", done.stdout, re.MULTILINE)
