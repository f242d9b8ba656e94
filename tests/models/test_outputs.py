"""A network whose output is not that of one last linear layer is audited on its own outputs."""

import json

import numpy as np
import peft
import pytest
import safetensors.torch
import timm
import torch
import transformers
from classifiers import AS_STATED, STATED, TINY, batch, bundled_features, load, own_logits, tiny_vit
from torch import nn
from torch.nn.functional import normalize

from ladder_ray.core.errors import InputError


class Cosine(nn.Linear):
    def forward(self, features):
        return 16 * normalize(features) @ normalize(self.weight).T


class Ending(nn.Module):
    """Six features, and whatever `end` makes of the network and the images."""

    def __init__(self, end, head=None):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(3, 6, 9, 8), nn.BatchNorm2d(6), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
        self.trunk.append(nn.Flatten())
        self.head, self.other, self.end = head or nn.Linear(6, 3), nn.Linear(6, 3), end
        self.prototypes = nn.Parameter(torch.randn(3, 6))

    def forward(self, images):
        return self.end(self, images)


def plain(net, images):
    return net.head(net.trunk(images))


def tiny_head():
    head = nn.Linear(6, 3, bias=False)
    head.weight.data *= 1e-4
    return head


ENDINGS = {
    "cosine": lambda: Ending(plain, Cosine(6, 3, bias=False)),
    "temperature": lambda: Ending(lambda net, x: plain(net, x) / 2.5),
    "temperature of tiny logits": lambda: Ending(lambda net, x: plain(net, x) / 2.5, tiny_head()),
    "tanh of tiny logits": lambda: Ending(lambda net, x: plain(net, x).tanh(), tiny_head()),
    "clamp that trial images do not reach": lambda: Ending(lambda net, x: plain(net, x).clamp(-5, 5)),
    "two heads": lambda: Ending(lambda net, x: (plain(net, x) + net.other(net.trunk(x))) / 2),
    "prototypes": lambda: Ending(lambda net, x: -torch.cdist(net.trunk(x), net.prototypes)),
    "flips in turn": lambda: Ending(lambda net, x: (plain(net, x) + plain(net, x.flip(3))) / 2),
    "flips in one batch": lambda: Ending(lambda net, x: plain(net, torch.cat([x, x.flip(3)])).view(2, -1, 3).mean(0)),
    "weight norm": lambda: Ending(plain, nn.utils.parametrizations.weight_norm(nn.Linear(6, 3))),
    "older weight norm": lambda: Ending(plain, nn.utils.weight_norm(nn.Linear(6, 3))),
    "convolution and pooling": lambda: nn.Sequential(
        nn.Conv2d(3, 6, 9, 8), nn.Conv2d(6, 3, 1), nn.ReLU(inplace=True), nn.AdaptiveMaxPool2d(1)
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_ending_gives_its_own_logits_beside_its_hidden_features(tmp_path, ending):
    module = ENDINGS[ending]()
    classifier = load(module, **STATED)
    features, expected = bundled_features(classifier, tmp_path), own_logits(module, AS_STATED).reshape(2, 3)
    np.testing.assert_allclose(classifier.head.logits(features), expected, atol=1e-4 * np.abs(expected).max())
    assert features.shape == (2, 6 + 3)
    assert "not that of one last linear layer" in classifier.notes[0]
    with pytest.raises(InputError, match="Repair the head instead"):
        classifier.backbone.hooked()


def test_the_hidden_features_are_what_the_head_is_given(tmp_path):
    module = ENDINGS["cosine"]().eval()
    features = bundled_features(load(module, **STATED), tmp_path)
    np.testing.assert_allclose(features[:, :6], module.trunk(batch()).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_network_with_no_layer_to_watch_is_audited_on_its_logits_alone(agree):
    colours = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    agree(load(colours, **STATED), batch().mean((2, 3)))
    traced = torch.jit.trace(ENDINGS["cosine"]().eval(), batch())
    agree(load(traced, **STATED), own_logits(traced, AS_STATED))


@pytest.mark.parametrize(
    ("end", "count"),
    [
        (lambda net, x: (plain(net, x).softmax(1) + net.other(net.trunk(x)).softmax(1)) / 2, 3),
        (lambda net, x: (plain(net, x)[:, 0].sigmoid() + plain(net, x.flip(3))[:, 0].sigmoid()) / 2, 1),
    ],
)
def test_probabilities_are_not_taken_for_logits(tmp_path, end, count):
    module = Ending(end)
    classifier = load(module, **STATED)
    probabilities = classifier.head.answers(bundled_features(classifier, tmp_path))[1]
    np.testing.assert_allclose(probabilities[:, -count:], own_logits(module, AS_STATED).reshape(2, count), atol=1e-5)


def test_a_logit_that_happens_to_lie_between_0_and_1_stays_a_logit(agree):
    module = Ending(lambda net, x: 0.5 + plain(net, x)[:, :1].tanh() / 9)
    logit = own_logits(module, AS_STATED)
    agree(load(module, **STATED), np.hstack([0 * logit, logit]), 1e-5)


@pytest.mark.parametrize(
    "end",
    [
        lambda net, x: (features := net.trunk(x), net.head(features)),
        lambda net, x: {"embedding": (features := net.trunk(x)), "scores": net.head(features)},
        lambda net, x: (plain(net, x), net.other(net.trunk(x))),
    ],
)
def test_the_scores_are_told_from_what_is_returned_beside_them(agree, end):
    module = Ending(end).eval()
    agree(load(module, **STATED), plain(module, batch()).detach(), 1e-5)


def test_features_alone_are_not_taken_for_scores():
    with pytest.raises(InputError, match=r"6 numbers for 2 classes.*look like features"):
        load(Ending(plain).trunk, ("0", "1"), **STATED)
    (headless := timm.create_model("test_resnet")).fc = nn.Identity()
    with pytest.raises(InputError, match="look like features"):
        load(headless, ("0", "1"), **STATED)
    for ending in ("prototypes", "cosine"):  # the data may hold only some of the classes
        assert load(ENDINGS[ending](), ("0", "1"), **STATED).classes.names == ("0", "1", "2")
    with pytest.raises(InputError, match="has no head"):
        load(timm.create_model("test_resnet", num_classes=0), **STATED)
    with pytest.raises(InputError, match="no row of scores"):
        load(nn.Conv2d(3, 2, 1), **STATED)


def test_a_distilled_model_averages_its_two_heads(agree, tmp_path):
    config = transformers.DeiTConfig(image_size=64, initializer_range=0.5, **TINY)
    module = transformers.DeiTForImageClassificationWithTeacher(config)
    nn.init.normal_(module.deit.embeddings.distillation_token)  # which starts as the class token does
    module.save_pretrained(tmp_path)
    classifier = load(tmp_path, **STATED)
    agree(classifier, own_logits(module, AS_STATED))
    assert classifier.head.weight.shape[2] == 16 + 16 + 2


@pytest.fixture
def adapted_vit(tmp_path):
    """As people make one: the base has no head, and the adapter brings one for three classes."""
    tiny_vit(initializer_range=0.5).vit.save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "base", num_labels=3)
    layers = [name for name, one in base.vit.named_modules() if isinstance(one, nn.Linear)]
    config = peft.LoraConfig(r=2, target_modules=layers, modules_to_save=["classifier"], init_lora_weights=False)
    (module := peft.get_peft_model(base, config)).save_pretrained(tmp_path / "adapter")
    return module


def test_an_adapter_is_merged_into_the_model_that_it_names(agree, adapted_vit, tmp_path):
    expected = own_logits(adapted_vit, AS_STATED)
    agree(load(tmp_path / "adapter", **STATED), expected, 1e-4)
    agree(load(adapted_vit, **STATED), expected, 1e-4)
    with pytest.raises(InputError, match=r"preprocess\.pretrained=true"):
        load(tmp_path / "adapter")
    assert load(tmp_path / "adapter", **{"preprocess.pretrained": True}).backbone.preprocessing.mean == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("lost", ["classifier", "lora_B", "base"])
def test_an_adapter_that_lacks_a_part_is_refused(adapted_vit, tmp_path, lost):
    file = tmp_path / "adapter/adapter_model.safetensors"
    if lost == "base":
        (tmp_path / "base").rename(tmp_path / "elsewhere")
    else:
        kept = {key: one.clone() for key, one in safetensors.torch.load_file(file).items() if lost not in key}
        safetensors.torch.save_file(kept, file)
    with pytest.raises(InputError, match=lost):
        load(tmp_path / "adapter", **STATED)


def test_a_transformers_folder_of_a_subclass_is_refused_not_stripped(tmp_path):
    (module := tiny_vit()).temperature = nn.Parameter(torch.tensor(2.0))
    module.save_pretrained(tmp_path)
    with pytest.raises(InputError, match='no place for its "temperature"'):
        load(tmp_path, **STATED)
    tiny_vit().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": ["MeanPooledViT"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="saved by MeanPooledViT"):
        load(tmp_path, **STATED)
