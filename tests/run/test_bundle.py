import json
from dataclasses import replace

import numpy as np
import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.flags import KnownSlice
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.scorers import Column, Linear, Measure, Observed
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.bundle import Bundle, BundledTask, bundle_files, can_store, read_bundle, write_bundle
from ladder_ray.run.runs import RunFolder


def bundle(seed):
    rng = np.random.default_rng(seed)
    heads = Heads(*(rng.normal(size=shape) for shape in ((3, 2, 4), (3, 2), (3, 4), 3)), soft=bool(seed))
    slices = (
        KnownSlice("s1", "white cats", 0, Linear(weights=np.eye(4)[0], bias=-0.5), (0.1, 0.9)),
        KnownSlice("s2", "dark images", None, Measure(measure="brightness", under=0.2), (0, 0.9)),
        KnownSlice("s3", "old dogs", 1, Column(column="age", over=9), (0, 1)),
    )
    backbone = Backbone(
        Architecture("timm", "resnet18", {}), Preprocessing((3, 8, 8), "bicubic", (0.5,), (0.5,)), b"weights"
    )
    storable = tuple(known for known in slices if can_store(known.scorer))
    return Bundle(backbone, (BundledTask(("cat", "dog"), heads, "ensemble", slices=storable),))


@pytest.fixture
def folder(tmp_path):
    write_bundle(bundle(0), Location.of(tmp_path))
    return tmp_path


def test_a_new_bundle_replaces_the_old_one_whole(folder):
    run, folder = RunFolder(Location.of(folder / "run")), folder / "run/model"
    with run.claimed(Progress()):
        for seed in (0, 1):
            files = {f"model/{name}": content for name, content in bundle_files(bundle(seed)).items()}
            run.publish(files, Progress(), superseded="model/")
    opened, features = read_bundle(Location.of(folder)), np.random.default_rng(0).normal(size=(20, 4))
    np.testing.assert_array_equal(opened.tasks[0].heads.logits(features), bundle(1).tasks[0].heads.logits(features))
    assert opened.backbone == bundle(1).backbone
    assert len(list(folder.iterdir())) == 3


def test_a_slice_is_flagged_where_its_class_is_possible_and_the_answer_in_doubt_and_needs_no_column(folder):
    (task,) = read_bundle(Location.of(folder)).tasks
    opened = replace(task, heads=Heads.single(np.outer([1, 0], np.eye(4)[1]), np.zeros(2)))
    features = np.array([[1, 1, 0, 0], [1, -1, 0, 0], [1, 6, 0, 0], [1, -6, 0, 0], [0, 0, 0, 0]], float)
    found = opened.slices_of(Observed(features, {"brightness": np.array([0.1, 0.9, 0.9, 0.9, 0.9])}))
    cats = ("white cats", True)
    assert found == [[cats, ("dark images", True)], [cats], [("white cats", False)], [], []]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade Ladder"),
        ({"heads": "../other.safetensors"}, "damaged"),
        ({"classes": ["cat"]}, "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(folder, change, message):
    manifest = folder / "bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"checksum": None} | change))
    with pytest.raises(InputError, match=message):
        read_bundle(Location.of(folder))


def test_changed_weights_are_refused(folder):
    next(folder.glob("backbone-*")).write_bytes(b"weighty")
    with pytest.raises(InputError, match="not the file that was written"):
        read_bundle(Location.of(folder))
