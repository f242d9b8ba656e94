"""Fisher information, the adapters and the training loop, on small networks."""

import numpy as np
import pytest
import timm
import torch
from helpers import Kept, Tensors

from ladder_ray.auditing.repair.scorers import refit_scorer
from ladder_ray.core.errors import LadderError
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.scorers import Observed
from ladder_ray.core.settings import LoraSettings
from ladder_ray.models.descent import Schedule
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers, fisher_sums, important_layers
from ladder_ray.repairs.backbone.lora import Adapted, Targets, loss_weights
from ladder_ray.repairs.backbone.training_loop import train_network

FAMILIES = pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
LABELS = np.arange(24) % 3
INPUTS = torch.randn(24, 3, 32, 32, generator=torch.Generator().manual_seed(0)) + torch.eye(3)[LABELS, :, None, None]
SETTINGS = LoraSettings(epochs=4, batch_size=8, rank=2, learning_rate=0.01, flip=True)


def network(architecture):
    torch.manual_seed(0)
    size = {"img_size": 32} if "vit" in architecture else {"zero_init_last": False}
    return timm.create_model(architecture, num_classes=3, **size).eval()


def hooked(model):
    return HookedNetwork(model, model.pretrained_cfg["classifier"])


def adapt(architecture, checkpoints, settings=SETTINGS, labels=LABELS):
    """Every other layer."""
    base = network(architecture)
    layers = [Layer(name, None, 1 - at % 2) for at, name in enumerate(adaptable_layers(base, INPUTS.shape[1:]))]
    adapted = Adapted(hooked(base), layers, Targets(labels, np.arange(24) % 6, np.ones(24)), settings)
    train_network(
        adapted, adapted.rates(), Schedule(np.arange(24), settings, 0), Tensors(INPUTS), checkpoints, SingleProcess()
    )
    return adapted, layers


@FAMILIES
def test_fisher_agrees_with_a_plain_loop_over_the_images(architecture):
    model, labels = network(architecture), torch.tensor(LABELS)
    layers = adaptable_layers(model, INPUTS.shape[1:])
    expected = np.zeros(len(layers))
    for image, label in zip(INPUTS[:7], labels[:7], strict=True):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(image[None]), label[None]).backward()
        expected += [model.get_submodule(name).weight.grad.square().mean().item() for name in layers]
    assert expected.min() > 0
    found = fisher_sums(hooked(model), layers, [(INPUTS[:4], labels[:4]), (INPUTS[4:7], labels[4:7])])
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("biased", "rates", "said"),
    [
        ([0.5, 2, 6, 1], [0, 0.5, 1.5, 0], "the 2 of 4 layers whose importance is over 1"),
        ([2, 4, 12, 3], [0, 0.5, 1.5, 0], "since every layer's importance is over 1"),
        ([0.1, 0.3, 0.9, 0.2], [0, 0.5, 1.5, 0], "since no layer's importance is over 1"),
    ],
)
def test_rates_follow_importance_and_the_choice_is_told(biased, rates, said):
    layers, how = important_layers("abcd", 3 * np.array(biased), np.full(4, 3.0))
    assert [layer.importance for layer in layers] == pytest.approx(biased)
    assert [layer.rate for layer in layers] == pytest.approx(rates)
    assert said in how


@FAMILIES
def test_the_merged_network_predicts_what_the_adapted_one_did_and_only_chosen_layers_move(architecture):
    (adapted, layers), before = adapt(architecture, Kept()), network(architecture)
    with torch.no_grad():
        logits = adapted.hooked(INPUTS)
        merged = network(architecture)
        merged.load_state_dict(adapted.merged().state_dict())
        torch.testing.assert_close(merged(INPUTS), logits, atol=1e-4, rtol=1e-4)
    assert (logits.argmax(1).numpy() == LABELS).mean() > 0.6  # it has learnt: chance is a third
    moved = {name for name, value in before.state_dict().items() if not torch.equal(value, merged.state_dict()[name])}
    head = before.pretrained_cfg["classifier"]
    assert moved == {f"{layer.name}.weight" for layer in layers if layer.rate} | {f"{head}.weight", f"{head}.bias"}


def test_a_layer_whose_adapter_would_be_passed_by_is_left_out():
    model = timm.create_model("beit_base_patch16_224", img_size=32, embed_dim=24, depth=1, num_classes=3).eval()
    layers = adaptable_layers(model, INPUTS.shape[1:])
    assert layers == ["patch_embed.proj", "blocks.0.attn.proj", "blocks.0.mlp.fc1", "blocks.0.mlp.fc2"]


def test_a_class_with_no_images_is_not_trained_away():
    before = network("test_resnet").get_classifier().weight
    after = adapt("test_resnet", Kept(), labels=1 + LABELS % 2)[0].merged().get_classifier().weight
    assert [torch.allclose(old, new, rtol=0.01) for old, new in zip(before, after, strict=True)] == [True, False, False]


def test_a_resumed_training_ends_as_an_unbroken_one(monkeypatch):
    monkeypatch.setattr("ladder_ray.models.descent._CHECKPOINT_SECONDS", 0)
    broken = Kept(fail_at=5)
    with pytest.raises(KeyboardInterrupt):
        adapt("test_resnet", broken)
    resumed, unbroken = adapt("test_resnet", broken)[0], adapt("test_resnet", Kept())[0]
    assert broken.steps == list(range(1, 13))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_a_training_that_diverges_says_so():
    with pytest.raises(LadderError, match="Lower the learning rate"):
        adapt("test_resnet", Kept(), SETTINGS.model_copy(update={"learning_rate": 1e12}))


def test_classes_weigh_alike_and_a_weak_slice_weighs_more():
    labels, weak = np.repeat([0, 1], [100, 20]), np.arange(120) < 10
    weights = loss_weights(labels, weak)
    assert np.bincount(labels, weights) == pytest.approx([60, 60])
    assert weights[0] / weights[10] == pytest.approx(3)


def test_a_refitted_rule_picks_the_same_members_from_other_features():
    rng = np.random.default_rng(0)
    old = rng.normal(size=(500, 6))
    members, new = old[:, 0] > 1, old @ np.linalg.qr(rng.normal(size=(6, 6)))[0] * 50 + 7
    found = refit_scorer(new, members).holds(Observed(new))
    assert found.sum() == members.sum()
    assert found[members].mean() > 0.9
