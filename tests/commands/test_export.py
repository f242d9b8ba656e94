"""Each form of model is audited and exported, and then loaded as its own library would load it."""

import json
import shutil
import sys
from functools import partialmethod

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from classifiers import run_onnx
from helpers import NO_ENCODER
from PIL import Image

import ladder_ray
from ladder_ray.auditing.repair import backbone

pytestmark = pytest.mark.slow

CLASSES = ["even digit", "odd digit"]
SETTINGS = NO_ENCODER | {"repair.method": "class-balanced"}
STATED = {"preprocess.resize": [32, 32], "preprocess.mean": [0.5] * 3, "preprocess.std": [0.5] * 3}
CODE = """
from torch import nn

def network():
    return nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.Flatten(), nn.Linear(392, 2))
"""


@pytest.fixture(scope="module")
def table(cluster, case):
    pd.read_csv(case / "metadata.csv").iloc[430:550].to_csv(case / "exports.csv", index=False)
    torch.manual_seed(0)
    return case / "exports.csv"


def images_of(run):
    return [Image.open(file) for file in run.images().filepath]


def tensors_of(run):
    resized = [torchvision.transforms.functional.resize(image, [32, 32]) for image in images_of(run)]
    return torch.stack(list(map(torchvision.transforms.functional.to_tensor, resized))) * 2 - 1


def assert_repaired(run, places):
    rows = run.predictions()
    assert [CLASSES[at] for at in places] == rows.repaired.tolist() != rows.original.tolist()


def test_plain_timm_gives_the_repaired_labels(audited, adapted, tmp_path):
    for at, run in enumerate((audited, adapted)):
        ladder_ray.export(run, out=tmp_path / str(at))
        model = timm.create_model(f"local-dir:{tmp_path / str(at)}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        assert model.pretrained_cfg["label_names"] == CLASSES
        assert_repaired(run, model(torch.stack(list(map(prepare, images_of(run))))).argmax(1))


def test_an_ensemble_and_a_place_that_is_taken_are_refused(audited, run, case):
    with pytest.raises(ladder_ray.InputError, match="exists already"):
        ladder_ray.export(audited, out=case / "model")
    with pytest.raises(ladder_ray.InputError, match="has room for one"):
        ladder_ray.export(ladder_ray.repair(run, method="ensemble", progress=False), out=run / "new")


def test_onnx_gives_the_repaired_answers_and_no_ending_gets_another_format(audited, case, tmp_path):
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack(list(map(prepare, images_of(audited))))
    exported = ladder_ray.export(audited, out=tmp_path / "model.onnx")
    (logits, probabilities), metadata = run_onnx(exported.path, inputs)
    assert (exported.form, json.loads(metadata["classes"])) == ("onnx", CLASSES)
    assert_repaired(audited, logits.argmax(1))
    np.testing.assert_allclose(probabilities.max(1), audited.predictions().repaired_confidence, atol=1e-3)

    model.load_state_dict(torch.load(ladder_ray.export(audited, out=tmp_path / "model.pt").path))
    assert_repaired(audited, model(inputs).argmax(1))
    for name, message in {"model.onnx": "exists already", "m.tflite": "no format", "m.h5": "no format"}.items():
        with pytest.raises(ladder_ray.InputError, match=message):
            ladder_ray.export(audited, out=tmp_path / name)
    written = {"model.onnx", "model.onnx.learnt-from.json", "model.pt", "model.pt.learnt-from.json"}
    assert {file.name for file in tmp_path.iterdir()} == written


def test_a_file_beside_an_onnx_export_is_never_replaced(audited, tmp_path, monkeypatch):
    """Only weights of some gigabytes go into a second file, so the writer is told to use one."""
    monkeypatch.setattr(torch.onnx.ONNXProgram, "save", partialmethod(torch.onnx.ONNXProgram.save, external_data=True))
    (tmp_path / "model.onnx.data").write_text("mine")
    with pytest.raises(ladder_ray.InputError, match=r"model\.onnx\.data exists already"):
        ladder_ray.export(audited, out=tmp_path / "model.onnx")
    assert ((tmp_path / "model.onnx.data").read_text(), (tmp_path / "model.onnx").exists()) == ("mine", False)


def test_a_model_with_no_last_linear_layer_is_audited_predicts_and_goes_to_onnx(table, case, tmp_path):
    layers = (torch.nn.Conv2d(3, 8, 5, 4), torch.nn.Flatten(), torch.nn.Linear(392, 2), torch.nn.Softsign())
    model, settings = torch.nn.Sequential(*layers), SETTINGS | STATED | {"model.classes": CLASSES}
    with pytest.raises(ladder_ray.InputError, match="Repair the head instead"):
        ladder_ray.audit(table, model=model, out=tmp_path / "run", settings=settings | {"repair.method": "lora"})
    run = ladder_ray.audit(table, model=model, out=tmp_path / "run", settings=settings, progress=False)
    rows, own = run.predictions(), model(tensors_of(run)).softmax(1).detach()
    np.testing.assert_allclose(rows.original_confidence, own.max(1).values, atol=1e-4)
    answer = ladder_ray.predict(run, case / rows.id[0], progress=False)
    assert (answer.label[0], answer.confidence[0]) == (
        rows.repaired[0],
        pytest.approx(rows.repaired_confidence[0], 1e-4),
    )
    with pytest.raises(ladder_ray.InputError, match=r"not that of one last linear layer.*\.onnx"):
        ladder_ray.export(run, out=tmp_path / "new.pt")
    assert_repaired(
        run, run_onnx(ladder_ray.export(run, out=tmp_path / "new.onnx").path, tensors_of(run))[0][0].argmax(1)
    )


def test_a_checkpoint_keeps_its_temperature_and_gives_the_repairs_confidences(table, tmp_path):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    torch.save({"model": model.state_dict(), "temperature": torch.tensor(2.5)}, tmp_path / "model.ckpt")
    settings = SETTINGS | STATED | {"model.classes": CLASSES, "model.checkpoint": str(tmp_path / "model.ckpt")}
    run = ladder_ray.audit(table, model="test_resnet", out=tmp_path / "run", settings=settings, progress=False)
    with pytest.raises(ladder_ray.InputError, match="same ending"):
        ladder_ray.export(run, out=tmp_path / "new.h5")
    exported = torch.load(ladder_ray.export(run, out=tmp_path / "new.ckpt").path)
    model.load_state_dict(exported["model"])
    confidences = (model(tensors_of(run)) / exported["temperature"]).softmax(1).max(1).values.detach()
    np.testing.assert_allclose(confidences, run.predictions().repaired_confidence, atol=1e-3)


def test_a_transformers_folder_comes_back_as_one(table, tmp_path):
    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.ViTConfig(image_size=32, patch_size=8, id2label=dict(enumerate(CLASSES)), **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "model")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "model")
    run = ladder_ray.audit(table, model=tmp_path / "model", out=tmp_path / "run", settings=SETTINGS, progress=False)
    classify = transformers.pipeline("image-classification", ladder_ray.export(run, out=tmp_path / "new").path)
    assert_repaired(run, [CLASSES.index(answers[0]["label"]) for answers in classify(images_of(run))])


def test_lora_on_a_handed_over_module_with_one_logit_holds_its_specificity(case, table, tmp_path, monkeypatch):
    """It is held on the fifth of val that the adapters did not learn from."""
    kept_back, choose = set(), backbone.held_out_rows

    def recording(features, seed):
        rows = choose(features, seed)
        kept_back.update(features.table.ids[rows])
        return rows

    monkeypatch.setattr(backbone, "held_out_rows", recording)
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True)
    head = {name: values[1:] - values[:1] for name, values in model.fc.state_dict().items()}
    model.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(512, 1))
    model.fc[1].load_state_dict(head)
    settings = NO_ENCODER | STATED | {"repair.method": "lora", "lora.fisher_images": 4, "model.classes": CLASSES}
    run = ladder_ray.audit(case, model=model, out=tmp_path / "run", settings=settings, progress=False)
    negatives = run.predictions().query("split == 'val' and label == 'even digit'")
    rows = negatives[negatives.id.isin(kept_back)]
    assert (run.findings.repair.method, len(rows)) == ("lora", pytest.approx(len(negatives) / 5, abs=1))
    assert (rows.repaired == rows.label).sum() == (rows.original == rows.label).sum()
    model.load_state_dict(torch.load(ladder_ray.export(run, out=tmp_path / "new.pt").path))
    assert_repaired(run, (model.eval()(tensors_of(run))[:, 0] > 0).int())


def test_one_label_of_a_checkpoint_comes_back_in_its_layout_at_the_users_threshold(table, tmp_path):
    network = torchvision.models.resnet18()
    network.fc = torch.nn.Identity()
    model = torch.nn.ModuleDict(
        {"featurizer": torch.nn.ModuleDict({"network": network}), "classifier": torch.nn.Linear(512, 3)}
    )
    model["network"] = torch.nn.Sequential(model["featurizer"], model["classifier"])
    torch.save({"model_dict": model.state_dict(), "args": {"seed": 3}}, tmp_path / "model.pkl")
    settings = {"model.checkpoint": str(tmp_path / "model.pkl"), "model.output": "odd digit", "model.threshold": 0.3}
    settings |= SETTINGS | STATED | {"model.classes": ["red", "odd digit", "blue"], "data.positive": "odd digit"}
    run = ladder_ray.audit(table, model="torchvision:resnet18", out=tmp_path / "run", settings=settings, progress=False)

    before = model["classifier"](network.eval()(tensors_of(run)))
    exported = torch.load(ladder_ray.export(run, out=tmp_path / "new.pkl").path)
    model.load_state_dict(exported["model_dict"])
    after, rows = model["classifier"](network(tensors_of(run))), run.predictions()
    assert (before[:, 1].sigmoid() > 0.3).tolist() == (rows.original == "odd digit").tolist()
    assert (after[:, 1].sigmoid() > 0.3).tolist() == (rows.repaired == "odd digit").tolist()
    assert not torch.allclose(after[:, 1], before[:, 1])
    assert (torch.equal(after[:, ::2], before[:, ::2]), exported["args"]) == (True, {"seed": 3})


@pytest.mark.parametrize("by_path", [True, False])
def test_the_users_own_code_is_imported_only_when_they_name_it(table, case, tmp_path, monkeypatch, by_path):
    (tmp_path / "their_code.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "their_code", raising=False)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(392, 2)
    )
    safetensors.torch.save_file(model.state_dict(), "own.safetensors")
    settings = (
        SETTINGS | STATED | {"model.classes": CLASSES} | ({"model.checkpoint": "own.safetensors"} if by_path else {})
    )
    given = "python:their_code:network" if by_path else model
    run = ladder_ray.audit(table, model=given, out="run", settings=settings, progress=False)

    findings = json.loads((file := tmp_path / "run/findings.json").read_text())
    findings["settings"]["model"]["code"] = "their_code:network"  # a run from elsewhere could say anything
    file.write_text(json.dumps(findings))
    image, code = shutil.copy(case / run.predictions().id[0], tmp_path), {"model.code": "their_code:network"}
    for command in (ladder_ray.repair, lambda run, **rest: ladder_ray.predict(run, image, **rest)):
        with pytest.raises(ladder_ray.InputError, match=r"--set model\.code="):
            command(run.path, progress=False)
        command(run.path, settings=code, progress=False)
    ladder_ray.export(run.path, out="new.safetensors", settings=code)
    model.load_state_dict(safetensors.torch.load_file("new.safetensors"))
    assert_repaired(run, model(tensors_of(run)).argmax(1))


def test_a_run_keeps_the_module_as_it_was_audited(table, case, tmp_path):
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True)
    run = ladder_ray.audit(table, model=model, out=tmp_path, settings=SETTINGS, progress=False)
    audited = run.predictions().original
    model.fc.weight.data *= -1
    with pytest.raises(ladder_ray.InputError, match="does not say how images are prepared"):
        ladder_ray.audit(table, model=model, out=tmp_path, settings=SETTINGS)
    with pytest.raises(ladder_ray.InputError, match="absent"):  # which is found once the work has begun
        ladder_ray.audit(table, model=model, out=tmp_path, settings=SETTINGS | STATED | {"surrogates": "./absent"})
    for again in (run.path, run):
        assert ladder_ray.repair(again, progress=False).predictions().original.equals(audited)
