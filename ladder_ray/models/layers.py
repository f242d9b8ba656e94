"""A network's layers: which of them an image passes through, their shapes, and their tensors as rows."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ladder_ray.models.architecture import Form


def part_of(output: Any, key: str | int | None) -> Tensor:
    return output if key is None else output[key]  # type: ignore[no-any-return]


def logits_of(scores: Tensor, form: Form) -> Tensor:
    if form == "softmax":
        return scores.clamp(min=1e-30).log()
    return scores.clamp(min=1e-30).log() - (1 - scores).clamp(min=1e-8).log() if form == "sigmoid" else scores


def is_one_row(values: Tensor) -> bool:
    """Whether each image has one vector, whatever axes of length 1 surround it."""
    return sum(side > 1 for side in values.shape[1:]) <= 1


def pooled(values: object, images: int) -> Tensor | None:
    """A tensor's mean over places or tokens, and over views that are stacked in the batch. -> (images, width)"""
    if not (isinstance(values, Tensor) and values.is_floating_point() and values.ndim > 1) or values.shape[0] % images:
        return None
    values = values.flatten(1) if is_one_row(values) else values
    vectors = values.flatten(2).mean(2) if values.ndim > 3 else values.mean(1) if values.ndim == 3 else values
    return torch.unflatten(vectors, 0, (-1, images)).mean(0)


def layers_in_use(network: nn.Module, input_size: Sequence[int]) -> list[str]:
    """The convolutions and linear layers that an image passes through, in the order that it leaves them."""
    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    called: list[str] = []
    with torch.no_grad(), ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda layer, *_: called.append(names[layer])))
        network(torch.zeros(2, *input_size))
    return called


def layers_like_head(network: nn.Module, head: str) -> list[str]:
    """The head and the layers of its shape, such as a distilled model's second head."""
    layers = {name: one for name, one in network.named_modules() if isinstance(one, nn.Conv2d | nn.Linear)}
    return [name for name, one in layers.items() if head and one.weight.shape == layers[head].weight.shape]


def reshape(network: nn.Module, layer: str, weights: Mapping[str, Tensor]) -> None:
    """Give a layer the shape that it has in `weights`: a head for other classes, or a first one for grey images."""
    module, weight = network.get_submodule(layer), weights.get(f"{layer}.weight")
    if weight is None or weight.ndim != module.weight.ndim or weight.shape[2:] != module.weight.shape[2:]:  # type: ignore[index]
        return
    if weight.shape == module.weight.shape and (f"{layer}.bias" in weights) == (module.bias is not None):
        return
    module.weight = nn.Parameter(torch.zeros(weight.shape))
    module.register_parameter("bias", nn.Parameter(torch.zeros(len(weight))) if f"{layer}.bias" in weights else None)
    sizes = ("out_features", "in_features") if isinstance(module, nn.Linear) else ("out_channels", "in_channels")
    vars(module).update(zip(sizes, (len(weight), weight.shape[1] * getattr(module, "groups", 1)), strict=True))


def first_convolution(network: nn.Module) -> str | None:
    return next((name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), None)
