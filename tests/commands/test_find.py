"""`ladder find`, and what the commands that read images leave in a run, on a network that goes by colour."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import ladder_ray

KEPT = """format: 1
slices:
- {id: dark, name: dark blue images, classes: {blue: with}, detector: {kind: measure, measure: brightness, under: 0.35}}
"""
SETTINGS = {"encoder.model": None, "ray.fit_on": "driver", "edits.images": 0, "confounders.enabled": False}
SETTINGS |= {"preprocess.resize": [32, 32], "preprocess.mean": [0.5] * 3, "preprocess.std": [0.5] * 3}
SETTINGS |= {"model.classes": ["blue", "red"]}


def painted(folder, count, seed):
    """A fifth of the blue images have a red left half, and are taken for red. Half of all the images are dark."""
    rng, rows = np.random.default_rng(seed), []
    for at in range(count):
        label, weak, dark = ("blue", "red")[at % 2], at % 10 == 0, rng.random() < 0.5
        coarse = rng.integers(0, 60, (4, 4, 3)) + (30 if dark else 100)
        coarse[..., 2 * (label == "blue")] += 25
        coarse[:, :2, 0] += 45 * weak
        coarse[:, 2:, 0] += 10 * weak
        coarse[:, :, 1] -= 22 * weak
        rows.append({"file_name": f"{at}.png", "label": label, "weak": weak, "dark": dark})
        folder.mkdir(exist_ok=True)
        Image.fromarray(coarse.astype(np.uint8)).resize((64, 64), Image.BICUBIC).save(folder / f"{at}.png")
    return pd.DataFrame(rows).set_index("file_name")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return tmp_path_factory.mktemp("painted")


@pytest.fixture(scope="module")
def network():
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 2, bias=False)).eval()
    network[2].weight.data = 2 * torch.eye(3)[[2, 0]].repeat_interleave(4, dim=1)
    return network


@pytest.fixture(scope="module")
def run(place, network):
    painted(place / "data", 500, 0)[["label"]].to_csv(place / "data/metadata.csv")
    (place / "slices.yaml").write_text(KEPT)
    settings = SETTINGS | {"slices.file": str(place / "slices.yaml")}
    return ladder_ray.audit(place / "data", model=network, out=place / "run", settings=settings, progress=False)


@pytest.fixture(scope="module")
def pool(place):
    return painted(place / "pool", 200, 1)


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in Path(folder).rglob("*") if file.is_file()}


def test_a_cause_or_a_slice_of_one_class_finds_its_weak_images_and_no_other_class(run, pool, place):
    cause = run.findings.causes[0]
    for key in (cause.id, cause.slices[0]):
        first = ladder_ray.find(run, place / "pool", like=key, progress=False).id[:15]
        assert pool.weak[first].mean() >= 0.9
    first = pool.loc[ladder_ray.find(run, place / "pool", like="dark", progress=False).id[:30]]
    assert (first.dark & (first.label == "blue")).mean() >= 0.9


def test_audited_images_that_were_resized_or_saved_again_are_not_listed(run, place, tmp_path):
    new = painted(tmp_path / "pool", 10, 4)
    for at in range(10):
        image = Image.open(place / f"data/{at}.png")
        image.save(tmp_path / f"pool/again{at}.jpg")
        image.resize((48, 48)).save(tmp_path / f"pool/small{at}.jpg", quality=85)
    assert sorted(ladder_ray.find(run, tmp_path / "pool", like="dark", progress=False).id) == sorted(new.index)


def test_a_read_only_run_serves_and_is_left_as_it_was(run, pool, place, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = files_in(run.path)
    folders = [Path(run.path), *(entry for entry in Path(run.path).rglob("*") if entry.is_dir())]
    for folder in folders:
        folder.chmod(0o500)
    try:
        shutil.copytree(place / "pool", tmp_path / "new", ignore=shutil.ignore_patterns("1*"))
        painted(tmp_path / "new", 10, 2)
        count = len(list((tmp_path / "new").iterdir()))
        assert len(ladder_ray.find(run, tmp_path / "new", like="dark", progress=False)) == count
        assert ladder_ray.watch(run, tmp_path / "new", progress=False).images == count
        assert len(ladder_ray.labels(run, progress=False)) == 500
    finally:
        for folder in folders:
            folder.chmod(0o700)
    assert files_in(run.path) == before
    assert not list(tmp_path.glob("ladder-*/stages"))


def test_traffic_leaves_nothing_in_the_run_and_its_table_gives_groups_and_labels(run, tmp_path):
    rows, before = painted(tmp_path / "traffic", 60, 3), files_in(Path(run.path, "stages"))
    rows.loc["1.png", "label"] = "blue"  # or all would be the repaired model's own answers
    rows[["label"]].assign(patient_id=np.arange(60) // 2).to_csv(tmp_path / "traffic/metadata.csv")
    found = ladder_ray.watch(run, tmp_path / "traffic", progress=False)
    assert (found.groups, found.labelled) == (30, 60)
    assert files_in(Path(run.path, "stages")) == before
