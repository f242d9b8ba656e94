"""Where work lands, and what a worker can see. The GPUs are only declared: Ray schedules by them all the same."""

import subprocess
import sys

import pandas as pd
import pytest
import torch
from helpers import ladder, rewrite

pytestmark = pytest.mark.slow

ASK = """
import sys, time
import ray
from ladder_ray.core.location import Location
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.discover.prompts import captions, hypothesise
from PIL import Image
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.language import choose_language_model

folder = Location.of(sys.argv[1])
with Cluster(folder / "ray.log") as cluster:
    llm = choose_language_model(LanguageSettings(model="HuggingFaceTB/SmolLM2-135M-Instruct"), None, cluster, folder)
    assert hypothesise(llm, [("cat", ["a white cat on a sofa", "a white cat in the snow", "a cat with white fur"])])[0]
    assert ray.available_resources().get("GPU", 0) == 1
    llm.release()
    while ray.available_resources().get("GPU", 0) < 2:
        time.sleep(0.1)
    vlm = choose_language_model(LanguageSettings(model="HuggingFaceTB/SmolVLM-256M-Instruct"), None, cluster, folder)
    red, blue = captions(vlm, [Image.new("RGB", (64, 64), colour) for colour in ("red", "blue")])
    assert red != blue, red
    while ray.available_resources().get("GPU", 0) < 2:
        time.sleep(0.1)
"""
WAIT = """
import sys
from ladder_ray.core.location import Location
from ladder_ray.engine.cluster import Cluster

with Cluster(Location.of(sys.argv[1]) / "ray.log") as cluster, cluster.working():
    cluster.await_gpus(2, 1, seconds=0)
    cluster.await_gpus(1, 2, seconds=2)
"""


def audit(nodes, case, out, *more):
    table = rewrite(case / "metadata.csv", lambda rows: rows[450:560], case / "placed.csv")
    settings = ["encoder.model=null", "surrogates=[]", "ray.fit_on=driver", "repair.method=class-balanced", *more]
    options = ["--model", case / "model", "--out", out, *(f"--set={one}" for one in settings)]
    return ladder("audit", table, *options, environment=nodes.environment)


def test_models_land_on_the_node_with_gpus_and_a_language_model_gives_its_own_back(nodes, case, tmp_path):
    before = {actor["actor_id"] for actor in nodes.state("actors")}
    with nodes.node(cpus=0, gpus=2) as gpu_node:
        done = audit(nodes, case, tmp_path / "run", "edits.images=0")  # edits would start actors of their own
        assert done.returncode == 0, done.stderr
        assert done.stderr.count("where PyTorch finds none") == (not torch.cuda.is_available())
        subprocess.run([sys.executable, "-c", ASK, tmp_path], env=nodes.environment, check=True, timeout=900)
    actors = [actor for actor in nodes.state("actors") if actor["actor_id"] not in before]
    for name, count in (("ModelActor", 2), ("LanguageActor", 1), ("CaptionActor", 2)):
        places = [one["node_id"] for one in actors if name in one["class_name"]]  # None: the work ended before it began
        assert (len(places), set(places) - {None}) == (count, {gpu_node.node_id})


def test_gpus_that_no_node_has_are_not_waited_for_without_end(nodes, tmp_path):
    with nodes.node(cpus=0, gpus=1), nodes.node(cpus=0, gpus=1):
        command = [sys.executable, "-c", WAIT, tmp_path]
        done = subprocess.run(command, env=nodes.environment, capture_output=True, text=True, timeout=120)
    assert "LadderError: The work needs 2 GPUs, at least 2 to a node" in done.stderr


def test_actors_on_gpus_can_be_sent_the_files_to_decode(nodes, case, audited, tmp_path):
    with nodes.node(cpus=0, gpus=1):
        done = audit(nodes, case, tmp_path / "run", "speed.gpu_decoding=true")
    assert done.returncode == 0, done.stderr
    said = pd.read_parquet(tmp_path / "run/predictions.parquet")
    assert len(said) == 110
    assert said.original.tolist() == audited.predictions().set_index("id").original[said.id].tolist()


def test_a_folder_that_a_worker_cannot_see_fails_before_any_work(nodes, case, tmp_path, program):
    hide = [program("unshare"), "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*hide, "true"], check=False).returncode:
        pytest.skip("this machine does not allow a process its own mounts")
    with nodes.node(cpus=1, before=hide):
        done = audit(nodes, case, tmp_path / "run")
    assert done.returncode == 2
    assert f"cannot reach the run {tmp_path / 'run'}: it is not there. Put it on S3" in done.stderr
    assert not list(tmp_path.glob("run/stages/features*"))
