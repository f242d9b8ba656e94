"""Whatever makes a network faster leaves its features as they were."""

import platform
import shutil

import numpy as np
import pytest
import timm
import torch
from torch import nn

from ladder_ray.models.architecture import Architecture
from ladder_ray.models.network import Network, fuse_batch_norms
from ladder_ray.models.preprocessing import Preprocessing

VIEW, CPU = Preprocessing((3, 32, 32), "bilinear", (0.5,) * 3, (0.25,) * 3), torch.device("cpu")


def trained(network):
    """With batch norms that do something."""
    torch.manual_seed(0)
    for norm in norms(network):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1.5)
    return network.eval()


def norms(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


class Small(nn.Module):
    def __init__(self, join=lambda normed, raw: normed):
        super().__init__()
        self.convolution, self.norm, self.head, self.join = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, 2), join

    def features(self, inputs):
        raw = self.convolution(inputs)
        return self.join(self.norm(raw), raw).relu().mean((2, 3))

    def forward(self, inputs):
        return self.head(self.features(inputs))


def small(module):
    return Network(trained(module), Architecture("python", "", {}, "head"), VIEW, CPU)


@pytest.mark.parametrize("name", ["resnet18", "tf_efficientnet_b0", "mobilenetv3_small_050"])
def test_every_batch_norm_is_folded_and_the_logits_stay(name):
    network, inputs = trained(timm.create_model(name)), VIEW.normalise(VIEW.noise(4), CPU)
    fast = fuse_batch_norms(network, lambda one: one(inputs[:2]))
    assert norms(network)
    assert not norms(fast)
    with torch.no_grad():
        assert (fast(inputs) - network(inputs)).norm() < 1e-4 * network(inputs).norm()


@pytest.mark.parametrize("name", ["resnet10t", "tf_efficientnet_b0", "convnext_atto", "test_vit"])
def test_packed_weights_give_the_librarys_own_features_in_batches_of_any_size(name):
    options = {"img_size": 32} if "vit" in name else {}
    module, pixels = trained(timm.create_model(name, **options)), VIEW.noise(7)
    with torch.no_grad():
        expected = module.forward_head(module.forward_features(VIEW.cpu_inputs(pixels)), True).numpy()
    network = Network(module, Architecture("timm", name, options), VIEW, CPU)
    for size in (1, 4):
        assert np.linalg.norm(network.embed_images(pixels, size) - expected) < 1e-5 * np.linalg.norm(expected)
    packed = [layer for layer in network._features.modules() if getattr(layer, "_packed", None) is not None]
    assert bool(packed) == (platform.machine() == "x86_64")


def test_a_convolution_whose_output_is_used_twice_is_left_alone():
    module, pixels = Small(torch.add), VIEW.noise(5)
    features = small(module).embed_images(pixels, 2)
    np.testing.assert_allclose(features, module.features(VIEW.normalise(pixels, CPU)).detach(), atol=1e-5)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.slow
def test_a_compiled_network_gives_each_batch_its_own_features():
    network, pixels = small(Small()), VIEW.noise(11)
    expected = network.embed_images(pixels)
    assert network.compile(pixels[:4])
    np.testing.assert_allclose(network.embed_images(pixels, 4), expected, atol=1e-5)


@pytest.mark.parametrize("fault", [lambda inputs: 1 / 0, lambda inputs: torch.zeros(len(inputs), 8)])
def test_a_network_that_compiles_badly_runs_as_it_is(monkeypatch, fault):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: fault)
    network, pixels = small(Small()), VIEW.noise(4)
    expected = network.embed_images(pixels)
    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert not network.compile(pixels)
    np.testing.assert_array_equal(network.embed_images(pixels), expected)


def test_half_precision_is_close_and_is_not_emulated(monkeypatch):
    network, pixels = small(Small()), VIEW.noise(4)
    exact, differences = network.embed_images(pixels), []
    for capable in (False, True):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda capable=capable: {"avx512_bf16": capable})
        network.lower_precision()
        differences.append(np.abs(network.embed_images(pixels) - exact).max())
    assert 0 == differences[0] < differences[1] < 0.05


def test_a_network_that_overflows_half_precision_goes_back_to_single(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    network = small(Small(lambda normed, raw: normed + (raw.dtype != torch.float32 and torch.inf)))
    exact = network.embed_images(VIEW.noise(4))
    network.lower_precision()
    np.testing.assert_array_equal(network.embed_images(VIEW.noise(4)), exact)


@pytest.mark.parametrize("precision", ["ieee", "tf32", "bf16"])
def test_a_programs_own_fp32_precision_neither_breaks_nor_changes_a_run(precision):
    module, seen = Small(), []
    module.head.register_forward_hook(lambda *_: seen.append(torch.backends.mkldnn.matmul.fp32_precision))
    network = small(module)
    expected = network.embed_images(VIEW.noise(4))
    with torch.backends.flags(fp32_precision=precision):
        try:
            np.testing.assert_array_equal(network.embed_images(VIEW.noise(4)), expected)
            assert (seen[-1], torch.backends.mkldnn.matmul.fp32_precision) == ("ieee", precision)
        finally:
            torch.backends.mkldnn.matmul.fp32_precision = torch.backends.mkldnn.conv.fp32_precision = "none"
