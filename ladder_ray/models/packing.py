"""Layers that keep their weights in the layout of oneDNN, PyTorch's library for CPUs.

PyTorch's own layers rearrange the weights again for every batch, which is much of the time of a small one. These use
the operators that `torch.compile` would, without its minute of compiling. They hold a second copy of their weights,
which must not change.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

_USUAL_BATCH, _USUAL_TOKENS = 32, 1024  # the layout is chosen for these, and is right for any number
_ONEDNN: Any = torch.ops.mkldnn
_NO_ACTIVATION: tuple[object, ...] = ("none", [], "")
_GELU_TANH: tuple[object, ...] = ("gelu", [], "tanh")


class _PackedConv2d(nn.Conv2d):
    _packed: tuple[torch.Size, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not (_is_plain(input) and input.dim() == 4 and input.dtype == self.weight.dtype == _computed_in()):
            return super().forward(input)
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        if self._packed is None or self._packed[0] != input.shape[1:]:
            shape = (_USUAL_BATCH, *input.shape[1:])
            self._packed = input.shape[1:], _ONEDNN._reorder_convolution_weight(self.weight, *geometry, shape)
        return _ONEDNN._convolution_pointwise(input, self._packed[1], self.bias, *geometry, *_NO_ACTIVATION)  # type: ignore[no-any-return]


class _PackedLinear(nn.Linear):
    _packed: Tensor | None = None
    gelu = False  # whether it also applies the activation that followed it, which saves a pass over its output

    def forward(self, input: Tensor) -> Tensor:
        kind = self.weight.dtype
        if not (_is_plain(input) and input.dim() > 1 and input.numel() and kind == _computed_in()):
            output = super().forward(input)
            return nn.functional.gelu(output, approximate="tanh") if self.gelu else output
        if self._packed is None or self._packed.dtype != kind:
            self._packed = _ONEDNN._reorder_linear_weight(self.weight, _USUAL_TOKENS)
        activation = _GELU_TANH if self.gelu else _NO_ACTIVATION
        return _ONEDNN._linear_pointwise(input.to(kind), self._packed, self.bias, *activation)  # type: ignore[no-any-return]


def pack_weights(network: nn.Module, *, channels_last: bool) -> None:
    """In place. A packed convolution gives channels last, which not every network can take."""
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _PackedLinear
        elif type(layer) is nn.Conv2d and channels_last and _pads_with_zeros(layer):
            layer.__class__ = _PackedConv2d


def tune_siglip(model: nn.Module) -> None:
    """Speed up two kinds of layer that transformers' SigLIP has, in place and after `pack_weights`."""
    layer: Any
    for layer in list(model.modules()):
        if type(layer).__name__ in ("SiglipMLP", "Siglip2MLP"):
            if type(layer.fc1) is _PackedLinear and layer.config.hidden_act == "gelu_pytorch_tanh":
                layer.fc1.gelu, layer.activation_fn = True, nn.Identity()
        elif type(layer) is nn.MultiheadAttention and layer.batch_first:
            layer.register_forward_pre_hook(_keys_by_position)


def _keys_by_position(_: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """Attention transposes its keys, and their projection is seven times as slow unless that makes them contiguous."""
    if len(arguments) != 3 or arguments[1] is not arguments[2] or arguments[0] is arguments[1]:
        return None
    keys = arguments[1].transpose(0, 1).contiguous().transpose(0, 1)
    return arguments[0], keys, keys


def _pads_with_zeros(layer: nn.Conv2d) -> bool:
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _is_plain(input: Tensor) -> bool:
    """Whether this is inference on a CPU, and nothing is tracing it."""
    return not torch.compiler.is_compiling() and torch.is_inference_mode_enabled() and input.is_cpu


def _computed_in() -> torch.dtype | None:
    """None if oneDNN lacks the precision that is asked for."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.float32
    return torch.bfloat16 if _ONEDNN._is_mkldnn_bf16_supported() else None
