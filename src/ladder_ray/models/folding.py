"""Batch norm folded into the convolution before it, which spares a pass over every feature map."""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from ladder_ray.models.running import agree


@torch.no_grad()
def folded(network: nn.Module, vectors: Callable[[nn.Module], Tensor]) -> nn.Module:
    """A faster copy, or the network itself unless the two agree. `vectors` runs one on some images.

    Pairs are found by watching it run, since not every network can be traced.
    """
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()):
        return network
    with suppress(Exception):  # a user's network can do anything with its layers
        fast = copy.deepcopy(network)
        for first, second in _pairs(fast, vectors):
            convolution, norm = fast.get_submodule(first), fast.get_submodule(second)
            fast.set_submodule(first, nn.utils.fuse_conv_bn_eval(convolution, norm))  # type: ignore[type-var,arg-type]
            fast.set_submodule(second, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
        if agree(vectors(network), vectors(fast)):
            return fast
    return network


def _pairs(network: nn.Module, vectors: Callable[[nn.Module], Tensor]) -> list[tuple[str, str]]:
    """The names of each convolution and the batch norm that takes its output, where each is run once."""
    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)}
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(
                layer.register_forward_hook(lambda one, given, made: calls.append((one, given[0], made)))
            )
        vectors(network)
    counts = Counter(layer for layer, _, _ in calls)
    makers = {id(made): layer for layer, _, made in calls if isinstance(layer, nn.Conv2d) and counts[layer] == 1}
    return [
        (names[makers[id(given)]], names[layer])
        for layer, given, _ in calls
        if isinstance(layer, nn.BatchNorm2d) and counts[layer] == 1 and id(given) in makers
    ]
