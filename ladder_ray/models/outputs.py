"""How a network's own output comes about: from one last linear layer, or in some way that has to be read out."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ladder_ray.models.architecture import Form, HookPoint, Readout
from ladder_ray.models.layers import is_one_row, layers_in_use, logits_of, part_of, pooled
from ladder_ray.models.preprocessing import Preprocessing

WIDEST = 16_384  # a wider tensor is a flattened image or map
MOST_HEADS = 4  # bounds the width of the features that are read from a network with many heads
ACTIVATIONS: tuple[tuple[Form, Callable[[Tensor], Tensor]], ...] = (
    ("logits", torch.clone),
    ("softmax", partial(torch.softmax, dim=1)),
    ("logits", partial(torch.log_softmax, dim=1)),
    ("sigmoid", torch.sigmoid),
)


@dataclass(frozen=True)
class _Call:
    name: str
    layer: nn.Module
    input: Tensor | None
    output: Tensor | None
    gives_a_map: bool


class Output(NamedTuple):
    head: str  # the name of the last layer
    readout: Readout | None  # unless that layer alone gives the output
    form: Form  # "sigmoid" also if it returns that of its logits beside them


@torch.no_grad()
def find_output(network: nn.Module, preprocessing: Preprocessing, classes: int = 0) -> Output:
    """`classes` is how many are expected, if known. It tells the scores from other tensors that are returned."""
    for name, values in network.named_parameters():  # a buffer may hold NaN on purpose, for an untrained output
        if values.isnan().any():
            raise ValueError(f'its weights "{name}" hold NaN')
    head = "".join(layers_in_use(network.eval(), preprocessing.input_size)[-1:])
    inputs = preprocessing.cpu_inputs(preprocessing.trial_images())
    output, calls = _traced(network, inputs)
    last = [call for call in calls if head and call.name == head]
    key = _key_of_scores(output, len(inputs), classes, last)
    scores = part_of(output, key).reshape(len(inputs), -1)
    if not scores.isfinite().all():
        raise ValueError("its output is NaN or infinite")
    beside_sigmoid = any(close(scores.sigmoid(), part) for part in _rows_of(output, len(inputs)).values())
    # A weight that is computed, as under weight normalisation, is not in a file to be read or replaced.
    is_stored = f"{head}.weight" in network.state_dict()
    if len(last) == 1 and is_stored and (form := _linear_form(network, inputs, key, scores, last[0])):
        return Output(head, None, "sigmoid" if beside_sigmoid else form)
    count, form = scores.shape[1], _form(network, inputs, scores)
    taps, features = _features(network, inputs, calls, count)
    if 1 < classes < count and not _has_class_weights(network, calls, count):
        raise features_refusal(count, classes)
    scale = logit_scale(features, logits_of(scores, form))
    return Output(
        head, Readout(taps, key, form, features.shape[1], count, scale), "sigmoid" if beside_sigmoid else form
    )


def features_refusal(count: int, classes: int) -> ValueError:
    return ValueError(
        f"it gives {count:,} numbers for {classes} classes, and no layer of that many rows, so they look like "
        "features. If they are scores, name them all with model.classes"
    )


def logit_scale(features: Tensor, logits: Tensor) -> float:
    """The power of two that gives the logits about the features' spread. (n, features), (n, logits)"""
    return float(2.0 ** round(math.log2(_spread(features) / _spread(logits))))


def close(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    """Relative to their size, so that it means the same for tiny logits as for large ones."""
    return first.shape == second.shape and bool((first - second).norm() <= tolerance * first.norm())


def _traced(network: nn.Module, inputs: Tensor) -> tuple[Any, list[_Call]]:
    """The output, and each layer's call in the order in which they end. Maps are pooled, to spare memory."""
    calls: list[_Call] = []

    def note(name: str, layer: nn.Module, layer_input: tuple[Any, ...], layer_output: Any) -> None:
        first, second = (pooled(one, len(inputs)) for one in (layer_input[0] if layer_input else None, layer_output))
        is_map = isinstance(layer_output, Tensor) and not is_one_row(layer_output)
        calls.append(_Call(name, layer, first, second, is_map))

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if name and not isinstance(layer, torch.jit.ScriptModule):  # which takes no hook
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        return network(inputs.clone()), calls


def _rows_of(output: Any, images: int) -> dict[Any, Tensor]:
    """The parts of an output that have a row for each image, by their key or index."""
    parts: dict[Any, Any] = {None: output}
    if isinstance(output, Mapping | tuple | list):
        parts = dict(output if isinstance(output, Mapping) else enumerate(output))
    return {
        key: one.reshape(images, -1)
        for key, one in parts.items()
        if isinstance(one, Tensor) and one.is_floating_point() and one.shape[:1] == (images,)
        if is_one_row(one)
    }


def _key_of_scores(output: Any, images: int, classes: int, last: list[_Call]) -> str | int | None:
    """Where the scores are in a dictionary or a tuple. A network often returns its features beside them."""
    if not (rows := _rows_of(output, images)):
        raise ValueError("its output holds no row of scores for each image")
    fed = [call.input for call in last if call.input is not None]
    keys = [key for key, one in rows.items() if not any(close(one, layer_input) for layer_input in fed)] or list(rows)
    if fitting := [key for key in keys if key == "logits"] or [key for key in keys if rows[key].shape[1] == classes]:
        return fitting[0]  # type: ignore[no-any-return]
    first = rows[keys[0]]
    is_from_head = any(call.output is not None and close(first, call.output) for call in last)
    if any(rows[key].shape[1] < first.shape[1] for key in keys) and not is_from_head:
        raise ValueError('it returns several tensors. Return the scores alone, or under "logits" in a dictionary')
    return keys[0]  # type: ignore[no-any-return]


def _linear_form(network: nn.Module, inputs: Tensor, key: str | int | None, scores: Tensor, call: _Call) -> Form | None:
    """Whether the output is this layer's W x + b, or a softmax or a sigmoid of that. None if it is none of these.

    Near 0 a tanh or a clamp changes nothing, so the network is also run with large features put into the layer.
    """
    layer: Any = call.layer
    weight, seen = layer.weight.flatten(1), list[Tensor]()
    if call.input is None or (scores.shape[1], call.input.shape[1]) != weight.shape:
        return None

    def plant(_: nn.Module, layer_input: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        noise = torch.randn(layer_input[0].shape, generator=torch.Generator().manual_seed(0))
        sizes = torch.logspace(0, 2, len(noise)).view(-1, *[1] * (noise.ndim - 1))  # of each image's logits
        seen.append(noise * sizes / weight.norm(dim=1).mean().clamp(1e-12))
        return seen[-1].clone(), *layer_input[1:]

    with layer.register_forward_pre_hook(plant):
        planted = part_of(network(inputs.clone()), key).reshape(len(inputs), -1)
    if seen[-1].flatten(1).shape != call.input.shape:  # it is applied to many places or views, which are then pooled
        return None
    own, large = (nn.functional.linear(one, weight, layer.bias) for one in (call.input, seen[-1].flatten(1)))
    return next((form for form, last in ACTIVATIONS if close(last(own), scores) and close(last(large), planted)), None)


class _Sigmoids(TorchDispatchMode):
    """Records the width of each sigmoid, since small logits may lie between 0 and 1 as well."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.widths = set[int]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.sigmoid, torch.ops.aten.sigmoid_):
            self.widths.add(args[0].shape[1:].numel())
        return func(*args, **kwargs or {})


def _form(network: nn.Module, inputs: Tensor, scores: Tensor) -> Form:
    if scores.min() < 0 or scores.max() > 1 + 1e-5:
        return "logits"
    if scores.shape[1] > 1 and close(torch.ones(len(scores)), scores.sum(1)):
        return "softmax"
    with _Sigmoids() as sigmoids:
        network(inputs.clone())
    return "sigmoid" if scores.shape[1] in sigmoids.widths else "logits"


def _is_head(call: _Call, count: int) -> bool:
    """Whether a layer has a weight for each class and feature, as a linear, cosine or prototype head does."""
    if call.input is None or call.output is None or call.output.shape[1] != count or call.input.shape[1] == count:
        return False
    own = (*call.layer.parameters(recurse=False), *call.layer.buffers(recurse=False))
    return any(one.numel() == count * call.input.shape[1] for one in own)


def _has_class_weights(network: nn.Module, calls: list[_Call], count: int) -> bool:
    """Whether a head follows the last feature map, or the network holds a prototype for each class."""
    after_pooling = takewhile(lambda call: not call.gives_a_map, reversed(calls))
    loose = (one for name, one in network.state_dict().items() if not name.endswith("weight") and one.ndim == 2)
    return any(_is_head(call, count) for call in after_pooling) or any(count in one.shape for one in loose)


def _features(
    network: nn.Module, inputs: Tensor, calls: list[_Call], count: int
) -> tuple[tuple[HookPoint, ...], Tensor]:
    """What the heads are given or, without any, the last hidden tensor. -> where that is, and (images, features)"""

    def tensors(calls: list[_Call]) -> dict[HookPoint, Tensor]:
        found: dict[HookPoint, Tensor | None] = {}
        for call in calls:
            found |= {HookPoint(call.name, "input"): call.input, HookPoint(call.name, "output"): call.output}
        return {tap: one for tap, one in found.items() if one is not None}

    seen, alone = tensors(calls), tensors(_traced(network, inputs[:2])[1])
    # A tensor that changes with the rest of the batch does not have a row for each image.
    narrow = [tap for tap, one in seen.items() if 1 < one.shape[1] <= WIDEST and one.shape[1] != count]
    usable = [tap for tap in narrow if tap in alone and close(seen[tap][:2], alone[tap], 1e-3)]
    heads = [HookPoint(call.name, "input") for call in calls if _is_head(call, count)][-MOST_HEADS:]
    taps: list[HookPoint] = []
    for tap in [tap for tap in heads if tap in usable] or usable[-1:]:
        if not any(torch.equal(seen[tap], seen[other]) for other in taps):
            taps.append(tap)
    return tuple(taps), torch.cat([torch.empty(len(inputs), 0), *(seen[tap] for tap in taps)], 1)


def _spread(values: Tensor) -> float:
    return float(np.std(values.double().numpy(), axis=0).mean() if values.numel() else 0) or 1.0
