"""Any network as a function from images to features, and the layers that an image passes through."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ladder_ray.models.architecture import Architecture, Form, Tap
from ladder_ray.models.folding import folded
from ladder_ray.models.running import ImageModel
from ladder_ray.models.view import View


class Tapped(nn.Module):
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
        with self.head.register_forward_hook(lambda _, given, made: seen.append((given[0], made))):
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
        head = (Tap(architecture.head, "input"),) if architecture.head else ()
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

    def _see(self, at: int, _: nn.Module, given: tuple[Tensor, ...], made: Tensor) -> None:
        self._seen[at] = (given[0] if self._taps[at].side == "input" else made).clone()  # it may be changed in place


class Network(ImageModel):
    def __init__(self, module: Any, architecture: Architecture, view: View, device: torch.device) -> None:
        self.view, self.device, self._layout = view, device, architecture.layout
        trial = view.normalise(view.noise(), torch.device("cpu")).contiguous()
        features = folded(Features(module, architecture).eval(), lambda one: one(trial))
        self._features = features.to(device, memory_format=self._layout)  # type: ignore[call-overload]

    def vectors(self, inputs: Tensor) -> Tensor:
        return self._features(inputs.contiguous(memory_format=self._layout))  # type: ignore[no-any-return]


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
    return vectors.unflatten(0, (-1, images)).mean(0)


def layers_in_use(network: nn.Module, input_size: Sequence[int]) -> list[str]:
    """The convolutions and linear layers that an image passes through, in the order that it leaves them."""
    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    called: list[str] = []
    with torch.no_grad(), ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda layer, *_: called.append(names[layer])))
        network(torch.zeros(2, *input_size))
    return called


def like_shaped(network: nn.Module, head: str) -> list[str]:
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
