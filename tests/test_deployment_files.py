"""The files that users hand to Ray and to Kubernetes, against the schemas that can be had offline."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from machines import BIN

from ladder_ray.core.config import load_settings

ROOT = Path(__file__).parents[1]
KUBERAY = [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def dockerfile():
    return (ROOT / "kuberay/Dockerfile").read_text()


def test_the_cluster_fits_rays_schema():
    config = read("cluster.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    kinds = config["available_node_types"]
    assert "GPU" not in kinds.pop(config["head_node_type"])["resources"]
    assert ["GPU" in kind["resources"] for kind in kinds.values()] == [False, True]
    assert sum(kind["max_workers"] for kind in kinds.values()) == config["max_workers"]


def test_nodes_leave_no_disk_behind_encrypt_their_own_and_read_dicom():
    config = read("cluster.yaml")
    assert config["provider"]["cache_stopped_nodes"] is False
    disks = [
        disk for kind in config["available_node_types"].values() for disk in kind["node_config"]["BlockDeviceMappings"]
    ]
    assert [disk["Ebs"]["Encrypted"] for disk in disks] == [True] * 3
    assert all("[gpu,medical]" in text for text in (dockerfile(), config["setup_commands"][-1]))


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
    cluster = read(f"kuberay/{name}.yaml")["spec"][key]
    groups = (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    (image,) = {one["image"] for group in groups for one in group["template"]["spec"]["containers"]}
    assert image == f"ladder-ray:{version('ladder-ray')}"  # Kubernetes always pulls `latest`, or an image with no tag
    assert f"-t {image} " in dockerfile()
    libraries = re.search(r"^ENV LD_LIBRARY_PATH=(.*)", dockerfile(), re.MULTILINE)[1]
    assert "/usr/local/nvidia/lib64" in libraries.split(":")


@pytest.mark.parametrize(("name", "key"), KUBERAY)
def test_kuberays_pods_fit_kubernetes_schema(name, key):
    cluster = read(f"kuberay/{name}.yaml")["spec"][key]
    assert cluster["rayVersion"].rpartition(".")[0] == version("ray").rpartition(".")[0]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.32", strict=True)


def test_the_ray_jobs_entry_point_gets_as_far_as_reading_its_data(tmp_path, monkeypatch):
    """The script, its config and the options all pass through the real command. The bucket is an empty folder."""
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    (copied,) = re.findall(r"^COPY (\w+) \1$", dockerfile().partition("pip install")[2], re.MULTILINE)
    image = re.search(r"^WORKDIR (.*)", dockerfile(), re.MULTILINE)[1]
    shutil.copytree(ROOT / copied, tmp_path / copied)
    command = read("kuberay/rayjob.yaml")["spec"]["entrypoint"]
    command = command.replace(f" {image}/", f" {tmp_path}/").replace("s3://my-bucket", str(tmp_path))
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert str(tmp_path / "data") in done.stderr


@pytest.mark.parametrize("name", ["audit", "lora", "paper", "train"])
def test_each_jobs_config_holds_only_real_settings_even_in_its_comments(name, tmp_path):
    uncommented = tmp_path / "config.yaml"
    uncommented.write_text(re.sub(r"^( +)# ", r"\1", (ROOT / f"jobs/{name}.yaml").read_text(), flags=re.MULTILINE))
    assert load_settings(ROOT / f"jobs/{name}.yaml").ray.gpus is None  # so that it runs on a cluster with no GPU
    assert load_settings(uncommented).ray.gpus


@pytest.mark.parametrize("platform", ["serve deploy", "kuberay"])
def test_a_serve_config_builds_an_application_that_outlasts_its_requests(platform, audited_without_encoder):
    from ray._common.utils import import_attr
    from ray.serve._private.build_app import build_app
    from ray.serve.schema import ServeDeploySchema

    service = read("kuberay/rayservice.yaml")["spec"]
    on_kuberay = platform == "kuberay"
    config = ServeDeploySchema.model_validate(
        yaml.safe_load(service["serveConfigV2"]) if on_kuberay else read("serve/config.yaml")
    )
    (application,) = config.applications
    arguments = application.args | {"bundle": audited_without_encoder.bundle}
    built = build_app(import_attr(application.import_path)(arguments), name=application.name)
    deployments = {one.name: one for one in built.deployments}
    model, (gpu_group,) = deployments["Model"], service["rayClusterConfig"]["workerGroupSpecs"]
    assert model.ray_actor_options["num_gpus"] == on_kuberay
    if on_kuberay:  # each replica takes a pod's GPU
        assert model._deployment_config.autoscaling_config.max_replicas == gpu_group["maxReplicas"]
    draining = deployments["Gateway"]._deployment_config.graceful_shutdown_timeout_s
    assert min(config.http_options.request_timeout_s, service["rayClusterDeletionDelaySeconds"]) >= draining
