import json

import numpy as np
import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.rules import Observed, Rule
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.view import View
from ladder_ray.store.bundle import Bundle, KnownSlice, read_bundle, write_bundle


def bundle(seed):
    rng = np.random.default_rng(seed)
    heads = Heads(*(rng.normal(size=shape) for shape in ((3, 2, 4), (3, 2), (3, 4), 3)))
    slices = (
        KnownSlice("s1", "white cats", 0, Rule("features", 0.5, np.eye(4)[0])),
        KnownSlice("s2", "dark images", None, Rule("pixels", -0.2, key="brightness", sign=-1)),
        KnownSlice("s3", "old dogs", 1, Rule("column", 9, key="age")),
    )
    backbone = Backbone(Architecture("timm", "resnet18", {}), View((3, 8, 8), "bicubic", (0.5,), (0.5,)), b"weights")
    return Bundle(backbone, ("cat", "dog"), heads, "ensemble", slices)


@pytest.fixture
def folder(tmp_path):
    write_bundle(bundle(0), Location.of(tmp_path))
    return tmp_path


def test_a_new_bundle_replaces_the_old_one_whole(folder):
    write_bundle(bundle(1), Location.of(folder))
    opened, features = read_bundle(Location.of(folder)), np.random.default_rng(0).normal(size=(20, 4))
    np.testing.assert_array_equal(opened.heads.logits(features), bundle(1).heads.logits(features))
    assert opened.backbone == bundle(1).backbone
    assert len(list(folder.iterdir())) == 3


def test_rules_apply_for_the_predicted_class_and_need_no_column(folder):
    observed = Observed(np.array([[1.0, 0, 0, 0]] * 2 + [[0.0] * 4]), {"brightness": np.array([0.1, 0.9, 0.9])})
    names = read_bundle(Location.of(folder)).slices_of(observed, np.array([0, 1, 0]))
    assert names == [["white cats", "dark images"], [], []]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade Ladder"),
        ({"heads": "../other.safetensors"}, "damaged"),
        ({"classes": ["cat"]}, "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(folder, change, message):
    manifest = folder / "bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_bundle(Location.of(folder))


def test_changed_weights_are_refused(folder):
    next(folder.glob("backbone-*")).write_bytes(b"weighty")
    with pytest.raises(InputError, match="not the file that was written"):
        read_bundle(Location.of(folder))
