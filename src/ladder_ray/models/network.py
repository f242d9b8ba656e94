"""Any network that ends in a linear layer, split there into features and a head."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ladder_ray.models.architecture import Architecture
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


class Network(ImageModel):
    """With no head named, the module is timm's, and gives its own features. The module must be no one else's."""

    def __init__(self, module: Any, architecture: Architecture, view: View, device: torch.device) -> None:
        self.view, self.device, self._architecture = view, device, architecture
        self._seen: list[Tensor] = []
        trial = view.normalise(view.noise(), torch.device("cpu")).contiguous()
        module = folded(module.eval(), partial(_features, architecture.head, trial))
        self._module: Any = module.to(device, memory_format=architecture.layout)
        if architecture.head:  # once and for all, since torch.compile would not notice a new hook
            self._module.get_submodule(architecture.head).register_forward_pre_hook(self._see)

    def vectors(self, inputs: Tensor) -> Tensor:
        if not self._architecture.head:
            return _features("", inputs, self._module)
        self._seen.clear()
        self._module(inputs.contiguous(memory_format=self._architecture.layout))
        return self._seen[-1]

    def _see(self, _: nn.Module, given: tuple[Tensor, ...]) -> None:
        self._seen.append(given[0])


def _features(head: str, inputs: Tensor, module: Any) -> Tensor:
    return Tapped(module, head).both(inputs)[0] if head else module.forward_head(module.forward_features(inputs), True)


def layers_in_use(network: nn.Module, input_size: Sequence[int]) -> list[str]:
    """The convolutions and linear layers that an image passes through, in the order that it leaves them."""
    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    called: list[str] = []
    with torch.no_grad(), ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda layer, *_: called.append(names[layer])))
        network(torch.zeros(1, *input_size))
    return called


@torch.no_grad()
def find_head(network: nn.Module, view: View) -> str:
    """The last layer, once it has been seen to turn features into the network's own output."""
    for name, values in network.state_dict().items():
        if isinstance(values, Tensor) and values.isnan().any():
            raise ValueError(f'its weights "{name}" hold NaN')
    if not (layers := layers_in_use(network.eval(), view.input_size)):
        raise ValueError("it has no linear layer")
    inputs = view.normalise(view.noise(), torch.device("cpu")).contiguous()
    tapped, output = Tapped(network, layers[-1]), network(inputs)
    if isinstance(output, Mapping | tuple | list):
        output = output.get("logits") if isinstance(output, Mapping) else output[0]
    if not isinstance(output, Tensor):
        raise ValueError('its output is not a tensor, a tuple that starts with one, or a dict with "logits"')
    if not output.isfinite().all():
        raise ValueError("its output is NaN or infinite")
    features, weight, output = tapped.both(inputs)[0], tapped.head.weight.flatten(1), output.reshape(len(inputs), -1)
    if features.shape[1] == weight.shape[1] and output.shape[1] == len(weight):
        logits = nn.functional.linear(features, weight, tapped.head.bias)
        forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
        if any(torch.allclose(form, output, 1e-3, 1e-3) for form in forms):
            return layers[-1]
    raise ValueError(f'its output is not that of its last linear layer, "{layers[-1]}", or a softmax or sigmoid of it')


def reshape(network: nn.Module, layer: str, weights: Mapping[str, Tensor]) -> None:
    """Give a layer the shape that it has in `weights`: a head for other classes, or a first one for grey images."""
    module, weight = network.get_submodule(layer), weights.get(f"{layer}.weight")
    if weight is None or weight.ndim != module.weight.ndim or weight.shape[2:] != module.weight.shape[2:]:  # type: ignore[index]
        return
    module.weight = nn.Parameter(torch.zeros(weight.shape))
    module.register_parameter("bias", nn.Parameter(torch.zeros(len(weight))) if f"{layer}.bias" in weights else None)
    sizes = ("out_features", "in_features") if isinstance(module, nn.Linear) else ("out_channels", "in_channels")
    vars(module).update(zip(sizes, (len(weight), weight.shape[1] * getattr(module, "groups", 1)), strict=True))


def first_convolution(network: nn.Module) -> str | None:
    return next((name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), None)
