"""The other commands, by `ladder submit`."""

import json

import pytest
from reported import misled_classifier, tiny_encoder, write_pairs

pytestmark = pytest.mark.long

IMAGES = "s3://tests/case/images"


def test_an_encoder_is_trained_into_the_store_and_an_audit_reads_it_from_there(user, tmp_path):
    folder = write_pairs(tmp_path / "pairs", {"train": 220, "val": 250, "test": 80})
    pairs, base = user.upload(folder, "pairs"), user.upload(tiny_encoder(tmp_path / "base"), "base")
    model = user.upload(misled_classifier(folder, tmp_path / "model"), "misled")
    quick = {"train_encoder.layers": 2, "train_encoder.learning_rate": 5e-3, "train_encoder.batch_size": 32}
    user.submit("train-encoder", pairs, "--model", base, "--out", "s3://tests/trained", settings=quick)
    settings = {"encoder.model": "s3://tests/trained", "corpus.column": "report", "confounders.enabled": False}
    user.submit("audit", pairs, "--model", model, "--out", "s3://tests/reported", settings=settings)
    assert user.run("reported").findings.causes[0].name == 'nodule images with signs of "chest tube"'


@pytest.fixture(scope="module")
def run(user, paper):
    original, copy = user.place("paper"), user.place("week1")
    for name in original.files():
        (copy / name).write((original / name).read())
    return "s3://tests/week1"


def test_the_retraining_loop(user, run):
    user.submit("keep", run, "c1", "--out", "s3://tests/kept.yaml")
    user.submit("find", run, IMAGES, "--like", "c1", "--out", "s3://tests/next.csv", settings={"find.rows": 20})
    assert len(user.table("next.csv")) == 20
    user.submit("labels", run, "--out", "s3://tests/review.csv")
    assert len(user.table("review.csv")) == len(user.run("week1").predictions())
    assert json.loads((said := user.submit("watch", run, IMAGES, "--json"))[said.index("\n{") :])["images"] > 1000
    user.submit(
        "train",
        "s3://tests/case",
        "--model",
        "s3://tests/case/model",
        "--out",
        "s3://tests/new",
        settings={"train.epochs": 1},
    )
    settings = {"encoder.model": "s3://tests/models/encoder", "encoder.resolution": 64, "encoder.sample": 160}
    settings |= {"slices.file": "s3://tests/kept.yaml", "edits.images": 0}
    user.submit("audit", "s3://tests/case", "--model", "s3://tests/new", "--out", "s3://tests/week2", settings=settings)
    assert [kept.id for kept in user.run("week2").findings.kept]
    user.submit("compare", run, "s3://tests/week2", "--markdown", "s3://tests/change.md", status=(0, 3))
    assert b"|" in user.place("change.md").read()
    user.submit("check", "s3://tests/week2", "--min-slice-accuracy", "0.999", status=(3,))


def test_the_next_questions(user, run):
    assert "red" in user.submit("probe", run, "a red digit")
    user.submit("stress", run, "--out", "s3://tests/stress.html", settings={"stress.images": 20})
    user.submit("copies", run, "--out", "s3://tests/copies.csv")
    user.submit("errors", run, "--out", "s3://tests/errors.csv")
    assert "ink" in user.submit("evaluate", run, "--truth", "s3://tests/case/truth.csv")
    user.submit("export", run, "--out", "s3://tests/model.onnx")
    assert all(user.place(name).info().size for name in ("stress.html", "copies.csv", "errors.csv", "model.onnx"))


def test_lora_follows_the_papers_audit(user, run):
    user.submit(
        "repair", run, config="lora.yaml", settings={"lora.epochs": 8, "lora.batch_size": 32, "lora.fisher_images": 16}
    )
    assert user.run("week1").findings.repair.method == "lora"
