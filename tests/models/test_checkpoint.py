"""Whatever a checkpoint records beside its weights is applied, or is refused by name."""

import collections
import datetime
import shlex
from argparse import Namespace
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from classifiers import AS_STATED, STATED, load, own_logits, tiny_vit
from PIL import Image
from torch import nn

from ladder_ray.core.config import load_settings, parse_overrides
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.classifier import load_classifier
from ladder_ray.models.paths import refuse_wrong_path

GEOMETRY = {"preprocess.resize": 73, "preprocess.crop": 64}


def resnet(**arguments):
    module = timm.create_model("test_resnet", **{"num_classes": 3} | arguments).eval()
    module.fc.weight.data *= 30
    return module


@pytest.fixture
def restored(tmp_path):
    def restore(whole, architecture="test_resnet", settings=STATED, labels=()):
        torch.save(whole, tmp_path / "model.pt")
        return load(architecture, labels, **settings, **{"model.checkpoint": str(tmp_path / "model.pt")})

    return restore


def wrapped(module, **others):
    return {f"model.{key}": one for key, one in module.state_dict().items()} | others


@pytest.mark.parametrize(
    "layout",
    [
        lambda module: wrapped(module, temperature=torch.tensor([2.5])),
        lambda module: {"state_dict": module.state_dict(), "temperature": torch.tensor(2.5)},
        lambda module: {"state_dict": module.state_dict(), "temperature": 2.5},
    ],
)
def test_a_temperature_divides_the_logits(agree, restored, layout):
    classifier = restored(layout(module := resnet()))
    agree(classifier, own_logits(module, AS_STATED) / 2.5, 1e-4)
    assert classifier.notes == ("The logits are divided by the checkpoint's temperature, 2.5.",)


@pytest.mark.parametrize(
    ("arguments", "recorded"),
    [
        ({"global_pool": "max"}, {"args": Namespace(model="test_resnet", gp="max", bn_eps=None, model_kwargs={})}),
        ({"global_pool": "catavgmax"}, {"hyper_parameters": {"backbone": "test_resnet", "pooling": "catavgmax"}}),
        ({"act_layer": "silu"}, {"args": {"model_kwargs": {"act_layer": "silu", "drop_rate": 0.2}}}),
        ({"output_stride": 16}, {"config": {"model": {"output_stride": 16}}}),
    ],
)
def test_recorded_arguments_build_the_network(agree, restored, arguments, recorded):
    module = resnet(**arguments)
    agree(restored({"state_dict": module.state_dict()} | recorded), own_logits(module, AS_STATED), 1e-4)


@pytest.mark.slow
def test_so_do_a_batch_norms_epsilon_and_a_transformers_image_size(agree, restored):
    module = timm.create_model("test_efficientnet", num_classes=3, bn_eps=0.1)
    whole = {"state_dict": module.state_dict(), "args": Namespace(bn_eps=0.1)}
    expected = own_logits(module, AS_STATED)
    agree(restored(whole, "test_efficientnet"), expected, 1e-4 * np.abs(expected).max())

    module = timm.create_model("test_vit", num_classes=3, img_size=48)
    args = {"img_size": 48, "mean": [0.1], "std": [0.3], "crop_pct": 0.7, "interpolation": "nearest"}
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(args, model=module))
    classifier = restored({"model": module.state_dict(), "args": args}, "test_vit", {"preprocess.pretrained": True})
    agree(classifier, own_logits(module, prepare), 1e-5)


@pytest.mark.parametrize(
    ("beside", "message"),
    [
        ({"arch": "resnet18"}, r"it is a resnet18 \(arch\), not a test_resnet"),
        ({"hyper_parameters": {"temperature": 2.0}}, r"hyper_parameters\.temperature"),
        ({"hyper_parameters": {"activation": "gelu"}}, "activation=gelu"),
        ({"calibrator": {"weight": torch.rand(3)}}, r'no place for "calibrator\.weight"'),
        ({"args": Namespace(mean=[0.5] * 3, std=[0.5] * 3)}, r"records a mean of \[0\.5"),
        ({"temperature": -1.0}, "no logit can be divided"),
    ],
)
def test_an_entry_that_cannot_be_honoured_is_refused_by_name(restored, beside, message):
    with pytest.raises(InputError, match=message):
        restored({"state_dict": resnet().state_dict()} | beside)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("log_t", torch.tensor(0.4)),
        ("prior", torch.rand(3)),
        ("order", torch.tensor([2, 0, 1])),
        ("metric_fc.weight", torch.rand(5, 3)),
    ],
)
def test_so_is_any_spare_tensor(restored, key, values):
    with pytest.raises(InputError, match=f'no place for "{key}"'):
        restored(wrapped(resnet(), **{key: values}))


def test_torchvision_has_no_other_pooling(restored):
    with pytest.raises(InputError, match="trained with max pooling"):
        restored({"state_dict": resnet().state_dict(), "args": {"gp": "max"}}, "torchvision:resnet18")


def test_what_only_training_uses_is_passed_over(agree, restored):
    module, optimizer = resnet(), torch.optim.Adam([nn.Parameter(torch.ones(1))])
    state = wrapped(module, class_weights=torch.rand(3), n_averaged=torch.tensor(7), best_acc=torch.tensor(0.9))
    others = {"optimizer": optimizer.state_dict(), "rng": torch.get_rng_state(), "scaler": {"scale": 65536.0}}
    args = Namespace(model="timm/test_resnet.r160_in1k", gp=None, activation="relu", temperature=1.0, labels="a.csv")
    classifier = restored({"state_dict": state, "args": args} | others)
    agree(classifier, own_logits(module, AS_STATED), 1e-4)
    assert classifier.notes == ()


@pytest.mark.parametrize("stated", [{}, {"preprocess.mean": [0] * 3, "preprocess.std": [1] * 3}])
def test_a_wrappers_mean_and_std_normalise_the_images(agree, restored, stated):
    module, moments = resnet(), {"norm.mean": torch.full((1, 3, 1, 1), 0.4), "norm.std": torch.full((1, 3, 1, 1), 0.2)}
    agree(restored(wrapped(module, **moments), settings=GEOMETRY | stated), own_logits(module, AS_STATED), 1e-4)


def test_its_class_names_threshold_and_size_are_used_or_said(restored):
    whole = {"model": resnet(num_classes=2).state_dict(), "class_to_idx": {"dog": 1, "cat": 0}}
    classifier = restored(whole | {"threshold": 0.3, "img_size": 96})
    assert (classifier.classes.names, classifier.head.threshold) == (("cat", "dog"), 0.3)
    assert "images of 96 x 96, and they were audited at 64 x 64" in classifier.notes[0]
    assert restored(whole, settings=STATED | {"model.classes": ["Katze", "Hund"]}).classes.names == ("Katze", "Hund")
    assert restored(whole | {"model": resnet(num_classes=1).state_dict()}).classes.finding == "dog"
    with pytest.raises(InputError, match=r"another order than the checkpoint's own classes \(cat, dog\)"):
        restored(whole, settings=STATED | {"model.classes": ["dog", "cat"]})


@pytest.mark.slow
def test_both_heads_of_a_distilled_checkpoint_take_its_classes(agree, restored):
    module = timm.create_model("deit_tiny_distilled_patch16_224", num_classes=3, img_size=64)
    agree(restored(module.state_dict(), "deit_tiny_distilled_patch16_224"), own_logits(module, AS_STATED), 1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_needs_trust_and_must_do_what_the_architecture_does(agree, tmp_path):
    module, settings = torchvision.models.resnet18(num_classes=3).eval(), {"model.checkpoint": str(tmp_path / "w.pt")}
    torch.jit.script(module).save(tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"TorchScript.*model\.trust_pickle=true"):
        load("torchvision:resnet18", **STATED, **settings)
    settings |= STATED | {"model.trust_pickle": True}
    agree(load("torchvision:resnet18", **settings), own_logits(module, AS_STATED))
    module.avgpool = nn.AdaptiveMaxPool2d(1)
    torch.jit.script(module).save(tmp_path / "w.pt")
    with pytest.raises(InputError, match="gives other outputs than the architecture"):
        load("torchvision:resnet18", **settings)


def test_a_bare_state_dict_is_told_all_that_it_lacks_at_once(restored, tmp_path):
    for name in ("zebra", "Ant", "king's crab"):
        (tmp_path / "data" / name).mkdir(parents=True)
    order, file = torchvision.datasets.folder.find_classes(tmp_path / "data")[0], str(tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"preprocess\.resize.*ImageFolder") as with_architecture:
        restored(resnet().state_dict(), settings={}, labels=order)
    with pytest.raises(InputError, match=r"architecture.*preprocess\.resize.*ImageFolder") as alone:
        refuse_wrong_path(file, labels=lambda: order)
    settings = load_settings(None, STATED | {"model.checkpoint": file})
    with pytest.raises(InputError, match="3 outputs have no names") as prepared:
        load_classifier("test_resnet", settings, lambda: order, labels_are_words=True)
    for refusal in (with_architecture, alone, prepared):
        offered = parse_overrides(shlex.split(str(refusal.value).rpartition("--set ")[2]))
        assert load_settings(None, offered).model.classes == tuple(order)


@pytest.mark.parametrize("wrapper", ["_orig_mod", "module", "_checkpoint_wrapped_module._orig_mod"])
def test_a_block_may_have_been_wrapped_by_itself(agree, restored, tmp_path, wrapper):
    module = resnet()
    state = {
        "module." + key.replace("layer1.", f"layer1.{wrapper}.").replace("fc.", f"fc.{wrapper}."): values
        for key, values in module.state_dict().items()
    }
    agree(classifier := restored({"model": state}), own_logits(module, AS_STATED))
    checkpoint = Checkpoint.read(Location.of(tmp_path / "model.pt"), trust_pickle=False)
    keys = checkpoint.load_into(resnet(), classifier.backbone.preprocessing, "module").keys
    assert keys["fc.bias"] == f"model.module.fc.{wrapper}.bias"  # where an export puts it back


def test_a_module_may_have_a_compiled_block(agree):
    expected = own_logits(module := resnet(), AS_STATED)
    module.layer1 = torch.compile(module.layer1)
    classifier = load(module, **STATED)
    agree(classifier, expected)
    assert classifier.backbone.architecture.library == "timm"


def test_plain_data_beside_the_weights_needs_no_trust(agree, restored):
    history = collections.defaultdict(list, loss=[np.float16(0.5)])
    arguments = SimpleNamespace(gp="max", data=Path("images"), logs=PureWindowsPath("C:/logs"), folds=range(5))
    others = {"args": arguments, "history": history, "saved": datetime.datetime.now(datetime.UTC)}
    others |= {"rng": np.random.RandomState(0).get_state(), "classes": np.array(["cat", "dog", "cat"])}
    module = resnet(global_pool="max")
    agree(classifier := restored({"state_dict": module.state_dict()} | others), own_logits(module, AS_STATED))
    assert classifier.classes.names == ("cat (0)", "dog", "cat (2)")


def test_anything_else_is_refused_by_its_name(restored):
    with pytest.raises(InputError, match=r"It holds torch\.optim\.sgd\.SGD\. .*model\.trust_pickle=true"):
        restored({"state_dict": resnet().state_dict(), "hyper_parameters": {"optimizer": torch.optim.SGD}})


def test_a_recorded_sigmoid_makes_it_multi_label(restored):
    state = resnet().state_dict()
    assert restored({"state_dict": state, "args": {"activation": "Sigmoid"}}).says_multi_label
    assert not restored({"state_dict": state, "args": {"activation": "softmax"}}).says_multi_label


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_model_may_take_four_channels(restored, tmp_path, library):
    mean, std = [0.1, 0.2, 0.3, 0.4], [0.5, 0.4, 0.3, 0.2]
    if library == "timm":
        module = resnet(in_chans=4)
        with pytest.raises(InputError, match="takes four channels"):
            restored(module.state_dict())
        classifier = restored(
            {"model": module.state_dict(), "mean": mean, "std": std}, settings={"preprocess.resize": [64, 64]}
        )
    else:
        (module := tiny_vit(num_channels=4)).save_pretrained(tmp_path)
        size = {"height": 64, "width": 64}
        transformers.ViTImageProcessor(size=size, image_mean=mean, image_std=std).save_pretrained(tmp_path)
        classifier = load(tmp_path)
    bands = np.random.default_rng(0).integers(0, 256, (64, 64, 4), dtype=np.uint8)
    output = module(torch.tensor((bands / 255 - mean) / std).float().permute(2, 0, 1)[None])
    pixels = classifier.backbone.preprocessing.cropper()(Image.frombytes("RGBX", (64, 64), bands.tobytes()))
    found = classifier.head.logits(classifier.backbone.build().embed_images(pixels[None]))
    np.testing.assert_allclose(found, getattr(output, "logits", output).detach(), atol=1e-4)
