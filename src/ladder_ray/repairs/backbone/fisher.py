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

_MOST_GRADIENT_NUMBERS = 100_000_000  # held at once
_GREATEST_FACTOR = 4.0


@dataclass(frozen=True)
class Layer:
    name: str
    importance: float | None  # None where it was not measured
    rate: float  # the factor on its learning rate; 0 if it is left as it is


def adaptable_layers(network: Any, input_size: Sequence[int]) -> list[str]:
    """The plain convolutions and linear layers under the head that an image passes through.

    A grouped convolution's adapter cannot be merged. And some networks read a layer's weight without calling the
    layer, which would pass its adapter by.
    """
    called = set(layers_in_use(network, input_size)[:-1])
    return [
        name
        for name, layer in network.named_modules()
        if name in called and type(layer) in (nn.Conv2d, nn.Linear) and getattr(layer, "groups", 1) == 1
    ]


def fisher_sums(network: HookedNetwork, layers: Sequence[str], batches: Iterable[tuple[Tensor, Tensor]]) -> Floats:
    """For each layer, each image's squared gradient of the loss: averaged over the weights, summed over the images.

    batches of inputs and labels -> (layers,)
    """
    weights = {key: network.get_parameter(key).detach() for key in (f"network.{name}.weight" for name in layers)}
    at_once = max(1, _MOST_GRADIENT_NUMBERS // sum(weight.numel() for weight in weights.values()))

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
    """The layers whose I = FI(biased) / FI(unbiased) is over 1, each with a rate in proportion; and that in words.

    Weak slices have the greater loss, so often every layer is over 1. Then, or if none is, the ranking decides.
    """
    importance = biased / np.maximum(unbiased, 1e-30)
    chosen, live = importance > 1, importance > 0
    how = f"the {chosen.sum()} of {len(names)} layers whose importance is over 1"
    if not chosen.any() or chosen[live].all():
        extreme = "every layer's" if chosen.any() else "no layer's"
        chosen = importance >= np.median(importance[live] if live.any() else importance)
        how = f"the {chosen.sum()} most important of {len(names)} layers, since {extreme} importance is over 1"
    rates = np.clip(importance / max(importance[chosen].mean(), 1e-30), 1 / _GREATEST_FACTOR, _GREATEST_FACTOR) * chosen
    return tuple(map(Layer, names, importance.tolist(), rates.tolist())), how
