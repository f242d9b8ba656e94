"""Whole commands, with their work on a GPU: in the driver, on Ray Data's actors and on Ray Train's workers."""

import shutil

import pandas as pd
import pytest
from helpers import NO_ENCODER
from PIL import Image
from reported import tiny_encoder, write_pairs

import ladder_ray

OFFLINE = {"edits.segmenter": None, "llm.model": None, "vlm.model": None}


def audit(case, out, settings, table=None):
    return ladder_ray.audit(table or case, model=case / "model", out=out, settings=OFFLINE | settings, progress=False)


@pytest.fixture(scope="module")
def on_gpu(cluster, case, tmp_path_factory):
    settings = {"encoder.model": str(tiny_encoder(tmp_path_factory.mktemp("encoder"))), "ray.extract_on": "driver"}
    return audit(case, tmp_path_factory.mktemp("gpu") / "run", settings)


def test_an_audit_predicts_and_finds_what_it_does_on_cpus(on_gpu, case, tmp_path):
    on_cpus = audit(case, tmp_path / "run", NO_ENCODER | {"ray.gpus": 0})
    assert on_gpu.predictions().original.tolist() == on_cpus.predictions().original.tolist()
    first, second = (set(run.causes().query("cause == 'c1'").id) for run in (on_gpu, on_cpus))
    assert len(first & second) > 0.9 * len(first | second)


def test_on_actors_decoding_on_the_gpu_changes_few_predictions(cluster, case, tmp_path):
    rows = pd.read_csv(case / "metadata.csv").query("file_name != 'images/broken.png'")
    for at, name in enumerate(rows.file_name):
        Image.open(case / name).save(tmp_path / f"{at}.jpg", quality=95)
    rows.assign(file_name=[f"{at}.jpg" for at in range(len(rows))]).to_csv(tmp_path / "metadata.csv", index=False)
    runs = (
        audit(case, tmp_path / f"run-{on}", NO_ENCODER | {"speed.gpu_decoding": on}, tmp_path / "metadata.csv")
        for on in (False, True)
    )
    assert (next(runs).predictions().original == next(runs).predictions().original).mean() > 0.98


@pytest.mark.parametrize("method", ["lora", "edited-lora"])
def test_ray_train_repairs_the_backbone_and_the_bundle_predicts_alike(on_gpu, case, method, tmp_path):
    run = ladder_ray.repair(shutil.copytree(on_gpu.path, tmp_path / "run"), method=method, progress=False)
    test = run.predictions().query("split == 'test'")
    assert run.findings.repair.method == method
    assert (test.repaired == test.label).mean() > (test.original == test.label).mean()
    found = ladder_ray.predict(run, case / "images", progress=False).set_index("id").label
    assert (found[test.id.str.removeprefix("images/")].to_numpy() == test.repaired).mean() > 0.99


def test_ray_train_trains_an_encoder(cluster, tmp_path):
    pairs, base = write_pairs(tmp_path / "pairs", {"train": 220, "val": 250}), tiny_encoder(tmp_path / "base")
    settings = {"train_encoder.learning_rate": 5e-3, "train_encoder.batch_size": 32}
    trained = ladder_ray.train_encoder(pairs, model=base, out=tmp_path / "encoder", settings=settings, progress=False)
    assert trained.before.auroc < 0.7 < 0.8 < trained.after.auroc
