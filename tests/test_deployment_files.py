"""The files that users hand to Ray and to Kubernetes, against the schemas that can be had offline."""

import json
import shlex
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from ladder_ray.core.config import load_settings, parse_overrides

ROOT = Path(__file__).parents[1]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_cluster_fits_rays_schema():
    config = read("cluster.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    kinds = config["available_node_types"]
    assert "GPU" not in kinds.pop(config["head_node_type"])["resources"]
    assert ["GPU" in kind["resources"] for kind in kinds.values()] == [False, True]
    assert sum(kind["max_workers"] for kind in kinds.values()) == config["max_workers"]


@pytest.mark.parametrize(("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")])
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
