"""Hosts that share no disk, with the data and the models in their store."""

import io
import os
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import timm
import transformers
from helpers import ladder
from hosts import Hosts, can_make_hosts

import ladder_ray
from ladder_ray.core.location import Location, concurrently

JOBS = Path(__file__).parents[2] / "jobs"
MODELS = {
    "encoder": ("google/siglip-base-patch16-224", "AutoModel", "AutoProcessor"),
    "llm": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", "AutoTokenizer"),
    "vlm": ("HuggingFaceTB/SmolVLM-256M-Instruct", "AutoModelForImageTextToText", "AutoProcessor"),
}
SMALL_PAPER = {
    **{f"{name}.model": f"s3://tests/models/{name}" for name in MODELS},
    "surrogates": "[s3://tests/models/surrogate]",
    "edits.segmenter": "null",
    "edits.images": 32,
    "encoder.sample": 160,
    "encoder.resolution": 64,
    "vlm.attempts": 2,
    "corpus.captions": 2,
    "discover.asked_classes": 1,
    "discover.sentences": 5,
    "subgroups.resolution": 32,
    "subgroups.explained_classes": 0,
    "ray.batch_size": 32,
}


class User:
    """Someone at another machine, who has the cluster's token and the store's keys."""

    def __init__(self, hosts):
        self.hosts, self.environment = hosts, os.environ | hosts.variables

    def place(self, key):
        return Location.of(self.hosts.uri(key))

    def upload(self, folder, key):
        local, remote = Location.of(folder), self.place(key)
        concurrently(lambda name: (remote / name).write((local / name).read()), local.files())
        return f"s3://tests/{key}"

    def options(self, settings=(), config=None):
        options = ["--address", self.hosts.url, *(f"--set={key}={value}" for key, value in dict(settings).items())]
        return [*options, *(["--config", JOBS / config] if config else [])]

    def submit(self, *command, settings=(), config=None, status=(0,)):
        done = ladder(
            "submit", *self.options(settings, config), "--", *command, environment=self.environment, seconds=1800
        )
        assert done.returncode in status, done.stdout + done.stderr
        return done.stdout

    def paper_audit(self, key):
        """The arguments of `ladder submit`."""
        audit = ["audit", "s3://tests/case", "--model", "s3://tests/case/model", "--out", f"s3://tests/{key}"]
        return [*self.options(SMALL_PAPER, "paper.yaml"), "--", *audit]

    def run(self, key):
        return ladder_ray.Run(self.hosts.uri(key))

    def table(self, key):
        return pd.read_csv(io.BytesIO(self.place(key).read()))

    def actors(self, name):
        """The hosts of the actors of that class that have run."""
        addresses = {node["node_id"]: node["node_name"] for node in self.hosts.state("nodes")}
        return [addresses.get(actor["node_id"]) for actor in self.hosts.state("actors") if name in actor["class_name"]]


@pytest.fixture(scope="package")
def user(program, case, tmp_path_factory):
    if not can_make_hosts():
        pytest.skip("hosts need root, iproute2 and namespaces")
    folder = tmp_path_factory.mktemp("models")
    for name, (repository, *loaders) in MODELS.items():
        for loader in loaders:
            getattr(transformers, loader).from_pretrained(repository).save_pretrained(folder / name)
    surrogate = timm.create_model("resnet18.a1_in1k", pretrained=True)
    timm.models.save_for_hf(surrogate, folder / "surrogate", safe_serialization=True)
    with ExitStack() as stack:
        someone = User(Hosts(stack, program("weed")))
        someone.upload(folder, "models")
        someone.upload(case, "case")
        Location.of(folder).remove()
        yield someone


@pytest.fixture(scope="package")
def paper(user):
    """A small jobs/paper.yaml, which nothing has disturbed. Do not change it."""
    done = ladder("submit", *user.paper_audit("paper"), environment=user.environment, seconds=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    return user.run("paper")
