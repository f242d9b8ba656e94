"""`ladder train-encoder`, and the audit of a multi-label model with what it makes."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import open_clip
import pandas as pd
import pytest
import timm
import torch
import transformers
from helpers import ladder, rewrite
from machines import running, serving, until
from PIL import Image
from reported import FINDINGS, misled_classifier, tiny_encoder, write_pairs
from sklearn.metrics import roc_auc_score

import ladder_ray
from ladder_ray import InputError
from ladder_ray.core.digest import digest
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.run.encoders import patient_hashes

DRIVER = {"ray.fit_on": "driver", "ray.gpus": 0}
QUICK = DRIVER | {"train_encoder.layers": 2, "train_encoder.learning_rate": 5e-3, "train_encoder.batch_size": 32}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), {"train": 220, "val": 250, "test": 80})


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def trained(pairs, base, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "encoder"
    return ladder_ray.train_encoder(pairs, model=base, out=out, settings=QUICK, progress=False)


def images_of(pairs, count=100):
    rows = pd.read_csv(pairs / "metadata.csv").query("split == 'test'").head(count)
    return rows, [Image.open(pairs / name) for name in rows.file_name]


def similarities(folder, images):
    """As an audit computes them."""
    encoder = LazyEncoder(EncoderSettings(model=str(folder)), Progress(), light=True).load()
    pixels = np.stack(list(map(encoder.preprocessing.cropper(), images)))
    return encoder.embed_images(pixels) @ encoder.embed_texts(list(FINDINGS)).T


def test_it_learns_the_findings_that_the_reports_affirm(trained, pairs):
    assert (trained.pairs, trained.held_out_pairs, trained.held_out_patients) == (352, 88, 44)
    assert trained.before.auroc < 0.7 < 0.85 < trained.after.auroc
    assert {one.phrase for one in trained.concepts if one.readable} == set(FINDINGS)
    rows, images = images_of(pairs)
    assert roc_auc_score(rows[list(FINDINGS)], similarities(trained.path, images)) > 0.9
    assert "secret" not in Path(trained.path, "trained-on.json").read_text().lower()


def test_the_patients_ids_cannot_be_tried_without_the_key(trained, monkeypatch, tmp_path):
    stored, ids = json.loads(Path(trained.path, "trained-on.json").read_text()), [f"p{at}" for at in range(220)]
    assert set(stored["patients"]) == set(patient_hashes(ids))
    monkeypatch.delenv("LADDER_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert patient_hashes(ids) == patient_hashes(ids)
    assert not set(stored["patients"]) & {*patient_hashes(ids), *(digest("patient", name) for name in ids)}
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.glob("ladder/*")] == [("key", 0o600)]
    assert Path(trained.path).stat().st_mode & 0o777 == 0o700


def test_an_image_may_have_a_row_for_each_caption_and_is_held_out_with_all_of_them(pairs, base, tmp_path):
    rows = pd.read_csv(pairs / "metadata.csv").head(60)
    captions = [
        (f"{pairs}/{row['file_name']}", f"{start} {' '.join(name for name in FINDINGS if row[name])} picture")
        for row in rows.to_dict("records")
        for start in ("a", "the", "a small")
    ]
    table = pd.DataFrame(captions, columns=["image", "caption"])
    table.to_csv(file := tmp_path / "captions.csv", index=False)
    settings = QUICK | {"train_encoder.epochs": 1}
    done = ladder_ray.train_encoder(file, model=base, out=tmp_path / "new", settings=settings, progress=False)
    assert (done.pairs + done.held_out_pairs, done.held_out_pairs) == (180, 3 * done.held_out_patients)
    table.assign(split=["test"] + ["train"] * 179).to_csv(file, index=False)
    with pytest.raises(InputError, match="in another split"):
        ladder_ray.train_encoder(file, model=base, out=tmp_path / "split", settings=settings, progress=False)


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_transformers_opens_it_at_the_size_that_it_was_trained_at(pairs, tmp_path, kind):
    settings, base = QUICK | {"train_encoder.resolution": 24}, tiny_encoder(tmp_path / "base", kind)
    done = ladder_ray.train_encoder(pairs, model=base, out=tmp_path / "new", settings=settings, progress=False)
    model, (rows, images) = transformers.AutoModel.from_pretrained(done.path), images_of(pairs)
    pixels = transformers.AutoImageProcessor.from_pretrained(done.path)(images, return_tensors="pt")
    tokens = transformers.AutoTokenizer.from_pretrained(done.path)(
        list(FINDINGS), padding="max_length", max_length=16, return_tensors="pt"
    )
    with torch.no_grad():
        own = model(**pixels, **tokens)
    scores = (own.image_embeds @ own.text_embeds.T).numpy()
    assert pixels.pixel_values.shape[2:] == (24, 24)
    assert scores == pytest.approx(similarities(done.path, images), abs=0.02)
    assert roc_auc_score(rows[list(FINDINGS)], scores) > 0.85


def test_nothing_of_the_data_stays_in_the_folder(pairs, base, tmp_path):
    rows = pd.read_csv(pairs / "metadata.csv").assign(file_name=lambda rows: f"{pairs}/" + rows.file_name)
    zipped = shutil.make_archive(tmp_path / "pairs", "zip", pairs)
    for data in (rows, zipped):
        assert ladder_ray.train_encoder(data, model=base, out=tmp_path / "new", settings=QUICK, progress=False)
        files = [one for one in (tmp_path / "new").rglob("*") if one.is_file()]
        assert not [one for one in files if one.suffix in (".png", ".csv", ".parquet")]


def test_an_encoder_that_is_no_better_is_not_written(pairs, base, tmp_path):
    def shuffled(rows):
        reports = np.random.default_rng(0).permutation([row["report"] for row in rows])
        return [row | {"report": report} for row, report in zip(rows, reports, strict=True)]

    table = rewrite(pairs / "metadata.csv", shuffled, pairs / "shuffled.csv")
    done = ladder(
        "train-encoder", table, "--model", base, "--out", tmp_path, *(f"--set={k}={v}" for k, v in QUICK.items())
    )
    assert (done.returncode, "not shown to be better" in done.stdout) == (3, True), done.stderr
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_finished_encoder_is_never_replaced_and_its_patients_are_not_held_out_again(trained, pairs, base, tmp_path):
    assert ladder_ray.train_encoder(pairs, model=base, out=trained.path, settings=QUICK, progress=False) == trained
    with pytest.raises(InputError, match="other data or settings"):
        ladder_ray.train_encoder(pairs, model=base, out=trained.path, settings=QUICK | {"seed": 1}, progress=False)
    with pytest.raises(InputError, match="Only 0 of the 220 patients could be held out"):
        ladder_ray.train_encoder(pairs, model=trained.path, out=tmp_path, settings=QUICK, progress=False)


@pytest.mark.slow
def test_a_kill_and_a_resume_give_the_same_encoder(pairs, base, tmp_path):
    settings = QUICK | {"train_encoder.epochs": 12}
    often = "import ladder_ray.models.descent as d, ladder_ray.cli as c; d._CHECKPOINT_SECONDS = 0; c.main()"
    arguments = ["train-encoder", pairs, "--model", base, *(f"--set={key}={value}" for key, value in settings.items())]
    with running([sys.executable, "-c", often, *arguments, "--out", tmp_path / "killed"], tmp_path / "log") as process:
        until(lambda: any(tmp_path.glob("killed/stages/*/checkpoint.safetensors")), pause=0.2)
        process.kill()
    assert not (tmp_path / "killed/model.safetensors").exists()
    for name in ("killed", "whole"):
        assert ladder_ray.train_encoder(pairs, model=base, out=tmp_path / name, settings=settings, progress=False)
    killed, whole = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("killed", "whole"))
    assert killed == whole


def test_the_papers_preset_runs_on_two_workers_and_open_clip_opens_the_result(cluster, pairs, tmp_path):
    table = rewrite(pairs / "metadata.csv", lambda rows: rows[:240], pairs / "few.csv")
    small = {"preset": "paper", "text_model": "sentence-transformers/all-MiniLM-L6-v2", "resolution": [40, 24]}
    small |= {"epochs": 2, "chunk_size": 8, "learning_rate": 3e-4}
    done = ladder_ray.train_encoder(
        table, model="timm/resnet18.a1_in1k", out=tmp_path, settings={"train_encoder": small}, progress=False
    )
    assert done.after.auroc > 0.75
    model, prepare = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}")
    tokens, (_, images) = open_clip.get_tokenizer(f"local-dir:{tmp_path}")(list(FINDINGS)), images_of(pairs, 8)
    with torch.no_grad():
        own = (
            model.eval().encode_image(torch.stack(list(map(prepare, images))), True) @ model.encode_text(tokens, True).T
        )
    assert prepare(images[0]).shape == (3, 40, 24)
    assert own.numpy() == pytest.approx(similarities(tmp_path, images), abs=0.02)
    assert json.loads((tmp_path / "trained-on.json").read_text())["crop_to_breast"]


@pytest.fixture(scope="module")
def model(pairs, tmp_path_factory):
    return misled_classifier(pairs, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def reported(cluster, pairs, model, trained, tmp_path_factory):
    settings = {"encoder.model": trained.path, "corpus.column": "report", "confounders.enabled": False, **DRIVER}
    settings["repair.experts"] = 0  # so that it exports as a timm folder
    return ladder_ray.audit(pairs, model=model, out=tmp_path_factory.mktemp("run"), settings=settings, progress=False)


def test_the_audit_names_the_finding_that_misleads_one_output(reported):
    cause = reported.findings.causes[0]
    assert (cause.output, cause.name) == ("nodule", 'nodule images with signs of "chest tube"')
    assert cause.rates.inside.sensitivity.interval[1] < cause.rates.outside.sensitivity.interval[0]
    assert cause.naming.reported.gap > 0.5
    assert len(list(Path(reported.path).glob("stages/features-*"))) == 1
    assert "signs of" in Path(reported.report).read_text()
    assert not re.search("secret|signs of", Path(reported.shareable_report).read_text(), re.IGNORECASE)


def test_one_bundle_serves_and_exports_every_output(reported, pairs, tmp_path):
    rows, images = images_of(pairs, 12)
    expected = reported.predictions().assign(yes=lambda one: one.repaired == one.output)
    expected = expected.pivot(index="id", columns="output", values="yes").loc[rows.file_name, list(FINDINGS)]
    with serving(reported.bundle, tmp_path / "log") as server:
        files = [("image", (name, (pairs / name).read_bytes())) for name in rows.file_name]
        served = server.client.post("/predict", files=files).json()["predictions"]
        assert "outputs" in [one["name"] for one in server.client.get("/v2/models/ladder").json()["outputs"]]
    assert [[one["outputs"][name]["positive"] for name in FINDINGS] for one in served] == expected.to_numpy().tolist()
    assert [one["label"] for one in served] == ["|".join(expected.columns[row]) for row in expected.to_numpy()]
    network = timm.create_model(f"local-dir:{ladder_ray.export(reported, out=tmp_path / 'new').path}", pretrained=True)
    inputs = torch.stack(list(map(timm.data.create_transform(**timm.data.resolve_model_data_config(network)), images)))
    assert ((network.eval()(inputs) > 0).numpy() == expected).all(axis=None)
    session = onnxruntime.InferenceSession(ladder_ray.export(reported, out=tmp_path / "new.onnx").path)
    assert ((session.run(None, {"pixel_values": inputs.numpy()})[0] > 0) == expected).all(axis=None)


def test_no_name_is_confirmed_on_patients_whose_reports_the_encoder_has_seen(reported, pairs, model, base, tmp_path):
    def one_view_of_val(rows):
        return [
            row | {"split": "train"} for row in rows if row["split"] == "val" and row["file_name"].endswith("a.png")
        ]

    table = rewrite(pairs / "metadata.csv", one_view_of_val, pairs / "val.csv")
    settings = QUICK | {"train_encoder.epochs": 8}
    encoder = ladder_ray.train_encoder(table, model=base, out=tmp_path / "encoder", settings=settings, progress=False)
    run = shutil.copytree(reported.path, tmp_path / "run")
    findings = ladder_ray.repair(run, settings={"encoder.model": encoder.path}, progress=False).findings
    assert not [one for one in findings.slices if one.source in ("reports", "corpus", "vocabulary")]
    assert any("trained on their reports" in one.why for one in findings.skipped)


def test_an_encoder_that_cannot_read_the_images_says_so_and_names_nothing(reported, tmp_path):
    blind = tiny_encoder(tmp_path / "blind")
    network = transformers.AutoModel.from_pretrained(blind)
    network.vision_model.embeddings.patch_embedding.weight.data *= 0
    network.save_pretrained(blind)
    run = ladder_ray.repair(
        shutil.copytree(reported.path, tmp_path / "run"), settings={"encoder.model": str(blind)}, progress=False
    )
    assert sum("ladder train-encoder" in paragraph for paragraph in run.findings.verdict) == 1
    assert not [one for one in run.findings.slices if one.sentences or one.source == "reports"]
    with pytest.raises(InputError, match="cannot read these images"):
        ladder_ray.probe(run, "a nodule", settings={"model.output": "nodule"}, progress=False)
