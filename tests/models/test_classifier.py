"""Each loader against its library's own inference, on photos that are not square."""

import argparse
import fractions
import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from open_clip_folder import SIGLIP, as_open_clip
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import nn
from torchvision import transforms

from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.models.classifier import load_classifier
from ladder_ray.models.loading import handed_over
from ladder_ray.store.bundle import Bundle, read_bundle, write_bundle

PHOTOS = [Image.fromarray(load_sample_image("flower.jpg")), Image.fromarray(load_sample_image("china.jpg")[:, 99:400])]
STATED = {"preprocess.resize": 73, "preprocess.crop": 64, "preprocess.mean": [0.4] * 3, "preprocess.std": [0.2] * 3}
AS_STATED = transforms.Compose(
    [transforms.Resize(73), transforms.CenterCrop(64), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)]
)


def load(model, **settings):
    given = handed_over(model) if isinstance(model, nn.Module) else str(model)
    return load_classifier(given, load_settings(None, settings))


@torch.inference_mode()
def own_logits(module, prepare=None):
    prepare = prepare or timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return module.eval()(torch.stack(list(map(prepare, PHOTOS)))).numpy()


@pytest.fixture
def agree(tmp_path):
    """By way of a bundle, so that the network is built again from what is stored."""

    def check(classifier, expected, atol=1e-3):
        folder = Location.of(tmp_path / "bundle")
        write_bundle(Bundle(classifier.backbone, classifier.classes.names, classifier.head, "none", ()), folder)
        backbone = read_bundle(folder, classifier.backbone.code).backbone
        pixels = np.stack(list(map(backbone.view.cropper(), PHOTOS)))
        np.testing.assert_allclose(classifier.head.logits(backbone.build().embed_images(pixels)), expected, atol=atol)

    return check


def test_a_timm_hub_model_answers_as_timm_does_and_knows_its_classes(agree):
    classifier = load("timm/resnet18.a1_in1k")
    agree(classifier, own_logits(timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)))
    assert classifier.classes.names[classifier.classes.aliases["n01443537"]] == "goldfish"
    assert len(set(classifier.classes.names)) == 1000


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext", "mobilenetv3_small_050", "regnetx_002"])
def test_a_timm_folder_or_module_of_any_family(tmp_path, agree, architecture):
    module = timm.create_model(architecture, num_classes=3, drop_rate=0.1)
    timm.models._hub.save_for_hf(module, tmp_path, {"label_names": ["a", "b", "c"]}, safe_serialization=True)
    assert load(tmp_path).classes.names == ("a", "b", "c")
    assert (load(module).backbone.architecture.library, module.training) == ("timm", True)
    for given in (tmp_path, module):
        agree(load(given), own_logits(module), 1e-4)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_transformers_model(agree, name):
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PHOTOS, return_tensors="pt")
    classifier = load(name)
    agree(classifier, transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits.detach())
    assert classifier.classes.aliases["n01443537"] == 1


def test_a_torchvision_model_by_name(agree, tmp_path, monkeypatch):
    """Its cache is given timm's weights, which have the same keys, so that nothing is fetched from PyTorch's site."""
    weights, state = torchvision.models.ResNet18_Weights.DEFAULT, timm.create_model("resnet18.a1_in1k", pretrained=True)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(state.state_dict(), tmp_path / "hub/checkpoints" / Path(weights.url).name)
    agree(load("torchvision:resnet18"), own_logits(torchvision.models.resnet18(weights=weights), weights.transforms()))


def test_zero_shot_through_transformers_and_open_clip(agree, tmp_path):
    classes, texts = {"model.classes": ["pagoda", "flower"]}, ["a photo of a pagoda", "a photo of a flower"]
    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=texts, images=PHOTOS, padding="max_length", return_tensors="pt"
    )
    with torch.inference_mode():
        expected = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs).logits_per_image
    assert expected.argmax(1).tolist() == [1, 0]
    agree(load(f"zero-shot:{SIGLIP}", **classes), expected)

    name = f"local-dir:{as_open_clip(tmp_path).model}"
    model, prepare = open_clip.create_model_from_pretrained(name)
    with torch.inference_mode():
        expected = model.eval().get_logits(
            torch.stack(list(map(prepare, PHOTOS))), open_clip.get_tokenizer(name)(texts)
        )[0]
    agree(load(f"zero-shot:open_clip:{tmp_path}", **classes), expected)


class Viewed(nn.Module):
    def forward(self, maps):
        return maps.view(len(maps), -1)


def own_network(*ending):
    return nn.Sequential(nn.Conv2d(3, 4, 9, 8), Viewed(), nn.Linear(196, 9), nn.ReLU(), nn.Linear(9, 3), *ending)


def test_any_module_with_a_linear_head(agree):
    module = own_network(nn.Softmax(1))
    agree(load(nn.DataParallel(module), **STATED), own_logits(module[:-1], AS_STATED))
    changed = timm.create_model("test_resnet", num_classes=3)
    hooked = timm.create_model("test_resnet", num_classes=3)
    hooked.register_forward_pre_hook(lambda _, given: 9 * given[0])
    agree(load(hooked, **STATED), own_logits(hooked, AS_STATED))
    changed.act1 = nn.Tanh()
    agree(load(changed, **STATED), own_logits(changed, AS_STATED))
    with pytest.raises(InputError, match='not that of its last linear layer, "4"'):
        load(own_network(nn.Tanh()), **STATED)
    with pytest.raises(InputError, match="does not say how images are prepared"):
        load(module)
    with pytest.raises(InputError, match="so they are random"):
        load("python:torchvision.models:shufflenet_v2_x0_5", **STATED)


@pytest.fixture(scope="module")
def trained():
    return torchvision.models.resnet18(num_classes=3).eval()


def under(prefix, state, head="fc."):
    return {head + key[3:] if key[:3] == "fc." else prefix + key: value for key, value in state.items()}


LAYOUTS = {
    "plain": lambda state: state,
    "parallel": lambda state: {"epoch": 3, "best": np.float64(0.9), "model": under("module.", state, "module.fc.1.")},
    "lightning": lambda state: {
        "state_dict": under("net.", state, "net.fc.") | {"loss.weight": torch.ones(3)},
        "hyper_parameters": argparse.Namespace(rate=0.1),
    },
    "subpopbench": lambda state: {
        "model_dict": under("featurizer.network.", state, "classifier.")
        | under("network.0.network.", state, "network.1.")
    },
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "safetensors"])
@pytest.mark.parametrize("architecture", ["torchvision:resnet18", "resnet18"])
def test_a_checkpoint_in_any_layout(agree, trained, tmp_path, layout, architecture):
    save = safetensors.torch.save_file if layout == "safetensors" else torch.save
    save(LAYOUTS.get(layout, dict)(trained.state_dict()), file := tmp_path / f"model.{layout}")
    classifier = load(architecture, **STATED, **{"model.checkpoint": str(file)})
    agree(classifier, own_logits(trained, AS_STATED))
    assert classifier.classes.names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("prefix", "layout"),
    [
        ("ema", lambda other, ours: {"model": other, "ema": ours}),
        (".", lambda other, ours: ours | under("ema.", other, "ema.fc.")),
        ("ema", lambda other, ours: other | under("ema.", ours, "ema.fc.")),
        (
            "student",
            lambda other, ours: (
                under("teacher.net.", other, "teacher.head.") | under("student.net.", ours, "student.head.")
            ),
        ),
    ],
)
def test_of_two_models_in_a_checkpoint_the_prefix_chooses(agree, trained, tmp_path, prefix, layout):
    torch.save(layout(torchvision.models.resnet18(num_classes=3).state_dict(), trained.state_dict()), tmp_path / "a.pt")
    settings = {"model.checkpoint": str(tmp_path / "a.pt"), "model.prefix": prefix}
    agree(load("torchvision:resnet18", **STATED, **settings), own_logits(trained, AS_STATED))


def test_a_grey_model_with_one_logit(agree, tmp_path):
    module = timm.create_model("test_resnet", in_chans=1, num_classes=1)
    torch.save(module.state_dict(), file := tmp_path / "model.pt")
    settings = STATED | {"preprocess.mean": 0.4, "preprocess.std": 0.2, "model.checkpoint": str(file)}
    logit = own_logits(module, lambda photo: AS_STATED(photo.convert("L")))
    agree(load("test_resnet", **settings, **{"model.threshold": 0.1}), np.hstack([0 * logit, logit - np.log(1 / 9)]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {key: one for key, one in state.items() if key != "bn1.bias"}, 'it has no "bn1.bias"'),
        (lambda _: torchvision.models.resnet34().state_dict(), 'no place for "layer1.2.conv1.weight"'),
        (lambda state: state | {"fc.weight": torch.zeros(3, 2048)}, r'"fc.weight" is \[3, 2048\] in it'),
        (lambda state: state | {"bn1.bias": torch.full((64,), torch.nan)}, 'weights "bn1.bias" hold NaN'),
        (lambda _: {"blocks.0.gamma": torch.zeros(1)}, 'its keys are such as "blocks.0.gamma"'),
        (lambda state: under("a.", state, "a.fc.") | {f"ema.{k}": v + 1 for k, v in state.items()}, "model.prefix"),
        (lambda state: {"state_dict": state, "state_dict_ema": {k: v + 1 for k, v in state.items()}}, "model.prefix"),
        (
            lambda state: under("net.", state, "head.1.") | {"head.0.weight": torch.rand(512)},
            'place for "head.0.weight"',
        ),
        (lambda state: under("net.", state, "head.") | {"pool.p": torch.tensor([3.0])}, 'no place for "pool.p"'),
        (lambda state: {"model": state, "share": fractions.Fraction(1, 3)}, "set model.trust_pickle=true"),
    ],
)
def test_a_checkpoint_that_does_not_fit_names_the_key(trained, tmp_path, change, message):
    torch.save(change(trained.state_dict()), file := tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load("torchvision:resnet18", **STATED, **{"model.checkpoint": str(file)})


def test_a_checkpoints_preprocessing_and_its_pickle_are_the_users_to_say(agree, trained, tmp_path):
    torch.save(trained, file := tmp_path / "whole.pt")
    settings = {"model.checkpoint": str(file), "model.trust_pickle": True}
    with pytest.raises(InputError, match="A checkpoint does not say how images are prepared"):
        load("torchvision:resnet18", **settings)
    expected = own_logits(trained, torchvision.models.ResNet18_Weights.DEFAULT.transforms())
    agree(load("torchvision:resnet18", **settings, **{"preprocess.pretrained": True}), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"architecture": "resnet18"}, "does not load"), ({"label_names": ["a", "a"]}, "2 different names")],
)
def test_a_folder_that_does_not_fit_together_is_refused(case, tmp_path, change, message):
    config = shutil.copytree(case / "model", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load(config.parent)


def test_a_folder_without_weights_is_refused_not_left_random(case, tmp_path):
    shutil.copy(case / "model/config.json", tmp_path)
    with pytest.raises(InputError, match="does not load"):
        load(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match=r'no weights for "classifier\.bias"'):
        load("facebook/dinov2-small")
