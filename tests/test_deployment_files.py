"""The files that users hand to Ray and to Kubernetes, against the schemas that can be had offline."""

import json
import re
import shlex
import subprocess
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from ladder_ray.core.config import load_settings, parse_overrides

ROOT = Path(__file__).parents[1]
KUBERAY = [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_cluster_fits_rays_schema():
    config = read("cluster.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    kinds = config["available_node_types"]
    assert "GPU" not in kinds.pop(config["head_node_type"])["resources"]
    assert ["GPU" in kind["resources"] for kind in kinds.values()] == [False, True]
    assert sum(kind["max_workers"] for kind in kinds.values()) == config["max_workers"]


def test_the_head_may_pass_the_workers_their_role():
    """Ray's default role for the head has EC2 and S3 alone, so the head names one that the docs tell how to make."""
    config, docs = read("cluster.yaml"), (ROOT / "docs/cluster.md").read_text()
    head, *workers = (
        kind["node_config"]["IamInstanceProfile"]["Name"] for kind in config["available_node_types"].values()
    )
    role, policy = re.search(r"put-role-policy --role-name (\S+) .*?'(\{.*?\})'", docs, re.DOTALL).groups()
    (statement,) = json.loads(policy)["Statement"]
    assert (role, statement["Effect"], statement["Action"]) == (head, "Allow", "iam:PassRole")
    assert {statement["Resource"].rpartition(":role/")[2]} == set(workers)


@pytest.mark.parametrize("node", ["head", "worker"])
def test_nodes_do_not_keep_the_one_thread_that_ray_up_exports(node):
    command = 'ray() { echo "threads: $OMP_NUM_THREADS"; }; export OMP_NUM_THREADS=1; '
    command += read("cluster.yaml")[f"{node}_start_ray_commands"][-1]
    assert subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout == "threads: \n"


@pytest.mark.parametrize(("name", "key"), KUBERAY)
def test_pods_use_the_image_that_is_built_and_it_finds_gkes_driver(name, key):
    cluster, dockerfile = read(f"kuberay/{name}.yaml")["spec"][key], (ROOT / "kuberay/Dockerfile").read_text()
    groups = (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    (image,) = {one["image"] for group in groups for one in group["template"]["spec"]["containers"]}
    assert image == f"ladder-ray:{version('ladder-ray')}"  # Kubernetes always pulls `latest`, or an image with no tag
    assert f"-t {image} " in dockerfile
    assert "/usr/local/nvidia/lib64" in re.search(r"^ENV LD_LIBRARY_PATH=(.*)", dockerfile, re.MULTILINE)[1].split(":")


@pytest.mark.parametrize(("name", "key"), KUBERAY)
def test_kuberays_pods_fit_kubernetes_schema(name, key):
    cluster = read(f"kuberay/{name}.yaml")["spec"][key]
    assert cluster["rayVersion"].rpartition(".")[0] == version("ray").rpartition(".")[0]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.32", strict=True)


def test_the_ray_job_runs_an_entry_point_with_real_settings():
    _, script, *arguments = shlex.split(read("kuberay/rayjob.yaml")["spec"]["entrypoint"])
    config = (ROOT / script.removeprefix("/ladder/")).with_suffix(".yaml")
    assert load_settings(config, parse_overrides(arguments[-1:])).ray.gpus == 4


@pytest.mark.parametrize("name", ["audit", "lora", "train"])
def test_each_jobs_config_changes_something(name):
    assert load_settings(ROOT / f"jobs/{name}.yaml") != load_settings()


def test_the_serve_configs_fit_rays_schema():
    from ray.serve.schema import ServeDeploySchema

    for config in (read("serve/config.yaml"), yaml.safe_load(read("kuberay/rayservice.yaml")["spec"]["serveConfigV2"])):
        (application,) = ServeDeploySchema.model_validate(config).applications
        assert load_settings(overrides=application.args["settings"]).serve.max_replicas == 4
