"""Any network as a function from images to features, for a pass over images or for training."""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from ladder_ray.models.architecture import Architecture, HookPoint
from ladder_ray.models.layers import logits_of, part_of, pooled
from ladder_ray.models.outputs import find_output
from ladder_ray.models.packing import pack_weights
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import ImageModel, agree


class HookedNetwork(nn.Module):
    """A network, and the name of its last layer. The features are what that layer is given."""

    def __init__(self, network: nn.Module, head: str, layout: torch.memory_format = torch.contiguous_format) -> None:
        super().__init__()
        self.network: Any = network
        self._head, self.layout = head, layout

    @property
    def head(self) -> Any:
        return self.network.get_submodule(self._head)

    def both(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits. One logit is given as two, the first of them 0, which a softmax reads the same."""
        seen: list[tuple[Tensor, Tensor]] = []
        with self.head.register_forward_hook(lambda _, x, y: seen.append((x[0], y))):
            self.network(inputs.contiguous(memory_format=self.layout))
        features, logits = (values.flatten(1) for values in seen[-1])
        return features, nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def forward(self, inputs: Tensor) -> Tensor:
        return self.both(inputs)[1]


class Features(nn.Module):
    """Images -> features. With no head named, the module is timm's, and gives its own. The module gets hooks for good,
    since torch.compile would not notice a new one, so it must be no one else's."""

    def __init__(self, network: Any, architecture: Architecture) -> None:
        super().__init__()
        self.network, self._readout, self._seen = network, architecture.readout, dict[int, Tensor]()
        head = (HookPoint(architecture.head, "input"),) if architecture.head else ()
        self._taps = self._readout.taps if self._readout else head
        for at, tap in enumerate(self._taps):
            network.get_submodule(tap.layer).register_forward_hook(partial(self._see, at))

    def forward(self, inputs: Tensor) -> Any:
        readout, count = self._readout, inputs.shape[0]
        if not (readout or self._taps):
            return self.network.forward_head(self.network.forward_features(inputs), True)
        output = self.network(inputs)
        seen = [self._seen.pop(at) for at in range(len(self._taps))]
        if not readout:
            return seen[0]
        logits = logits_of(part_of(output, readout.key).reshape(count, -1).float(), readout.form)
        hidden: list[Any] = [pooled(one.float(), count) for one in seen]
        return torch.cat([*hidden, logits * readout.scale], 1)

    def _see(self, at: int, _: nn.Module, layer_input: tuple[Tensor, ...], layer_output: Tensor) -> None:
        tensor = layer_input[0] if self._taps[at].side == "input" else layer_output
        self._seen[at] = tensor.clone()  # a later layer may change it in place


class Network(ImageModel):
    def __init__(
        self, module: Any, architecture: Architecture, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.preprocessing, self.device, self._layout = preprocessing, device, architecture.layout
        trial = preprocessing.cpu_inputs(preprocessing.noise())
        features = fuse_batch_norms(Features(module, architecture).eval(), lambda one: one(trial))
        self._features = features.to(device, memory_format=self._layout)  # type: ignore[call-overload]
        pack_weights(self._features, channels_last=self._layout == torch.channels_last)

    def vectors(self, inputs: Tensor) -> Tensor:
        return self._features(inputs.contiguous(memory_format=self._layout))  # type: ignore[no-any-return]


def find_head(network: nn.Module, preprocessing: Preprocessing) -> str:
    """The last layer of a network that is to be trained, which has to give the output by itself."""
    head, readout, _ = find_output(network, preprocessing)
    if readout:
        raise ValueError("its output is not that of one last linear layer")
    return head


@torch.no_grad()
def fuse_batch_norms(network: nn.Module, vectors: Callable[[nn.Module], Tensor]) -> nn.Module:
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
            hooks.enter_context(layer.register_forward_hook(lambda one, args, out: calls.append((one, args[0], out))))
        vectors(network)
    counts = Counter(layer for layer, _, _ in calls)
    producers = {id(y): layer for layer, _, y in calls if isinstance(layer, nn.Conv2d) and counts[layer] == 1}
    norms = [(layer, id(x)) for layer, x, _ in calls if isinstance(layer, nn.BatchNorm2d) and counts[layer] == 1]
    return [(names[producers[source]], names[layer]) for layer, source in norms if source in producers]
