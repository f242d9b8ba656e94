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
from classifiers import AS_STATED, PHOTOS, STATED, load, own_logits, tiny_vit
from open_clip_folder import SIGLIP, as_open_clip
from torch import nn

from ladder_ray.core.errors import InputError
from ladder_ray.models.libraries.torchvision import load as from_torchvision
from ladder_ray.models.loading import load_timm


@pytest.mark.slow
def test_a_timm_hub_model_answers_as_timm_does_and_knows_its_classes(agree):
    classifier = load("timm/resnet18.a1_in1k")
    agree(classifier, own_logits(timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)))
    assert classifier.classes.names[classifier.classes.aliases["n01443537"]] == "goldfish"
    assert len(set(classifier.classes.names)) == 1000
    for same in ("resnet18.a1_in1k", timm.create_model("resnet18.a1_in1k", pretrained=True)):
        assert load(same).backbone.fingerprint == classifier.backbone.fingerprint


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext", "mobilenetv3_small_050", "regnetx_002"])
@pytest.mark.slow
def test_a_timm_folder_or_module_of_any_family(tmp_path, agree, architecture):
    module = timm.create_model(architecture, num_classes=3, drop_rate=0.1)
    timm.models._hub.save_for_hf(module, tmp_path, {"label_names": ["a", "b", "c"]}, safe_serialization=True)
    assert load(tmp_path).classes.names == ("a", "b", "c")
    assert (load(module, **{"preprocess.pretrained": True}).backbone.architecture.library, module.training) == (
        "timm",
        True,
    )
    agree(load(tmp_path), own_logits(module), 1e-4)
    agree(load(module, **{"preprocess.pretrained": True}), own_logits(module), 1e-4)


@pytest.mark.slow
def test_a_modules_preprocessing_is_its_own_only_while_its_weights_are_as_saved(tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path / "timm", safe_serialization=True)
    tiny_vit().save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path / "vit")
    for folder, module in (
        (tmp_path / "timm", timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True)),
        (tmp_path / "vit", transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "vit")),
    ):
        assert load(module).backbone.preprocessing == load(folder).backbone.preprocessing
        next(module.parameters()).data += 0.1
        with pytest.raises(InputError, match=r"State preprocess\.resize.*preprocess\.pretrained=true"):
            load(module)
    with pytest.raises(InputError, match="does not say how images are prepared"):
        load(timm.create_model("test_resnet", num_classes=2))


def test_a_timm_configs_test_size_is_said_and_can_be_chosen(agree, tmp_path):
    sizes = {"input_size": (3, 64, 64), "test_input_size": (3, 96, 96), "test_crop_pct": 1.0}
    module = timm.create_model("test_resnet", pretrained_cfg_overlay=sizes)
    timm.models._hub.save_for_hf(module, tmp_path, safe_serialization=True)
    (note,) = load(tmp_path).notes
    assert all(part in note for part in ("at 64 x 64", "96 x 96", "preprocess.test_size=true"))
    classifier = load(tmp_path, **{"preprocess.test_size": True})
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module, use_test_size=True))
    agree(classifier, own_logits(module, prepare), 1e-5)
    assert (classifier.backbone.preprocessing.input_size, classifier.notes) == ((3, 96, 96), ())


@pytest.mark.parametrize("order", ["after a background", "before a background", "two swapped"])
def test_imagenets_synsets_find_their_outputs_wherever_those_are(tmp_path, order):
    known = timm.data.ImageNetInfo()
    pairs = list(zip(known.label_names(), known.label_descriptions(), strict=True))
    pairs = {
        "after a background": [("", "background"), *pairs],
        "before a background": [*pairs, ("", "background")],
        "two swapped": [pairs[1], pairs[0], *pairs[2:]],
    }[order]
    tiny_vit(id2label=dict(enumerate(name for _, name in pairs))).save_pretrained(tmp_path)
    classes = load(tmp_path, **STATED).classes
    assert all(classes.aliases[synset] == at for at, (synset, _) in enumerate(pairs) if synset)
    assert classes.names[classes.aliases["n01443537"]] == "goldfish"
    assert not {"crane", "maillot"} & {*classes.names, *classes.aliases}


def test_a_name_that_two_classes_share_is_an_alias_of_neither():
    for loaded in (
        from_torchvision("torchvision:squeezenet1_1", pretrained=False),
        load_timm("test_resnet", pretrained=False),
    ):
        assert not {"crane", "maillot"} & {*loaded.outputs.names, *loaded.outputs.aliases}
        assert (loaded.outputs.aliases["n02012849"], loaded.outputs.aliases["n03126707"]) == (134, 517)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
@pytest.mark.slow
def test_a_transformers_model(agree, name):
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PHOTOS, return_tensors="pt")
    classifier = load(name)
    agree(classifier, transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits.detach())
    assert classifier.classes.aliases["n01443537"] == 1


@pytest.mark.slow
def test_a_torchvision_model_by_name(agree, tmp_path, monkeypatch):
    """Its cache is given timm's weights, which have the same keys, so that nothing is fetched from PyTorch's site."""
    weights, state = torchvision.models.ResNet18_Weights.DEFAULT, timm.create_model("resnet18.a1_in1k", pretrained=True)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(state.state_dict(), tmp_path / "hub/checkpoints" / Path(weights.url).name)
    agree(load("torchvision:resnet18"), own_logits(torchvision.models.resnet18(weights=weights), weights.transforms()))


@pytest.mark.slow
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
    agree(load(squashed := own_network(nn.Tanh()), **STATED), own_logits(squashed, AS_STATED))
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
@pytest.mark.slow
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
@pytest.mark.slow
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
@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_names_the_key(trained, tmp_path, change, message):
    torch.save(change(trained.state_dict()), file := tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load("torchvision:resnet18", **STATED, **{"model.checkpoint": str(file)})


@pytest.mark.slow
def test_a_checkpoints_preprocessing_and_its_pickle_are_the_users_to_say(agree, trained, tmp_path):
    torch.save(trained, file := tmp_path / "whole.pt")
    settings = {"model.checkpoint": str(file), "model.trust_pickle": True}
    with pytest.raises(InputError, match="A checkpoint does not say how images are prepared"):
        load("torchvision:resnet18", **settings)
    expected = own_logits(trained, torchvision.models.ResNet18_Weights.DEFAULT.transforms())
    agree(load("torchvision:resnet18", **settings, **{"preprocess.pretrained": True}), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"architecture": "resnet18"}, "does not load"), ({"label_names": ["a"]}, "2 names")],
)
@pytest.mark.slow
def test_a_folder_that_does_not_fit_together_is_refused(case, tmp_path, change, message):
    config = shutil.copytree(case / "model", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load(config.parent)


@pytest.mark.slow
def test_a_folder_without_weights_is_refused_not_left_random(case, tmp_path):
    shutil.copy(case / "model/config.json", tmp_path)
    with pytest.raises(InputError, match="does not load"):
        load(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match=r'no weights for "classifier\.bias"'):
        load("facebook/dinov2-small")
