"""Jobs on a cluster of several nodes, with their data on S3."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import SMALL, free_port, ladder
from machines import BIN

import ladder_ray
from ladder_ray.core.location import Location, concurrently

JOBS = Path(__file__).parents[2] / "jobs"


def started_since(nodes, before, name):
    known = {actor["actor_id"] for actor in before}
    return [one for one in nodes.state("actors") if name in one["class_name"] and one["actor_id"] not in known]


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

    # The projection, for discovery and again for the repair, and the heads.
    workers = started_since(nodes, before, "RayTrainWorker")
    assert pd.Series([one["placement_group_id"] for one in workers]).value_counts().tolist() == [2, 2, 2]
    assert {one["node_id"] for one in workers} <= {nodes.worker.node_id, second.node_id}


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


def test_a_wrong_token_or_address_is_named(nodes, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "guess")
    with pytest.raises(ladder_ray.InputError, match="refused the token"):
        ladder_ray.submit(["repair", "run"], address=nodes.url)
    with pytest.raises(ladder_ray.LadderError, match="did not answer at"):
        ladder_ray.submit(["repair", "run"], address=f"http://127.0.0.1:{free_port()}")
