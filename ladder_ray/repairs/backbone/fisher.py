"""Which layers matter to the weak slices: relative Fisher information (equation 2 of the subgroups paper)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ladder_ray.core.arrays import Floats
from ladder_ray.models.layers import layers_in_use
from ladder_ray.models.network import HookedNetwork

_MAX_GRADIENT_VALUES = 100_000_000  # per-image gradients held at once, which is 400 MB
_MAX_RATE_FACTOR = 4.0  # keeps one layer's learning rate from straying far from the others' (a round number)


@dataclass(frozen=True)
class Layer:
    name: str
    importance: float | None  # None where it was not measured
    rate: float  # the factor on its learning rate; 0 if it is left as it is


def adaptable_layers(network: Any, input_size: Sequence[int]) -> list[str]:
    """Return the names of the plain convolutions and linear layers below the head that a forward pass calls.

    A grouped convolution's adapter cannot be merged. A layer whose weight is read without a call would bypass its
    adapter.
    """
    called = set(layers_in_use(network, input_size)[:-1])
    plain = {name: layer for name, layer in network.named_modules() if type(layer) in (nn.Conv2d, nn.Linear)}
    return [name for name, layer in plain.items() if name in called and getattr(layer, "groups", 1) == 1]


def fisher_sums(network: HookedNetwork, layers: Sequence[str], batches: Iterable[tuple[Tensor, Tensor]]) -> Floats:
    """Sum FI_l of the subgroups paper's equation 2 over images: the squared gradient, averaged over layer l's weights.

    batches of (inputs, labels) -> (layers,)
    """
    weights = {key: network.get_parameter(key).detach() for key in (f"network.{name}.weight" for name in layers)}
    at_once = max(1, _MAX_GRADIENT_VALUES // sum(weight.numel() for weight in weights.values()))

    def loss(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        return nn.functional.cross_entropy(torch.func.functional_call(network, weights, image[None]), label[None])

    def squared(image: Tensor, label: Tensor) -> Tensor:
        gradients = torch.func.grad(loss)(weights, image, label)
        return torch.stack([gradients[name].square().mean() for name in weights])

    sums = np.zeros(len(layers))
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no rule for vmap
        for inputs, labels in batches:
            sums += torch.func.vmap(squared, chunk_size=at_once)(inputs, labels).sum(0).double().cpu().numpy()
    return sums


def important_layers(names: Sequence[str], biased: Floats, unbiased: Floats) -> tuple[tuple[Layer, ...], str]:
    """Choose the layers with I_l = FI_l^b / FI_l^ub over 1 (subgroups paper, equation 2). The inputs are (layers,).

    Each gets a learning rate in proportion to I_l. If all layers pass 1, as is common since weak slices have the
    greater loss, or none does, the half with the highest importance is chosen. The text describes the choice.
    """
    importance = biased / np.maximum(unbiased, 1e-30)
    chosen, live = importance > 1, importance > 0
    how = f"the {chosen.sum()} of {len(names)} layers whose importance is over 1"
    if not chosen.any() or chosen[live].all():
        extreme = "every layer's" if chosen.any() else "no layer's"
        chosen = importance >= np.median(importance[live] if live.any() else importance)
        how = f"the {chosen.sum()} most important of {len(names)} layers, since {extreme} importance is over 1"
    rates = np.clip(importance / max(importance[chosen].mean(), 1e-30), 1 / _MAX_RATE_FACTOR, _MAX_RATE_FACTOR) * chosen
    return tuple(map(Layer, names, importance.tolist(), rates.tolist())), how
