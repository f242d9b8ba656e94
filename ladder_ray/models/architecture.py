"""What a library gives when it loads a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch

from ladder_ray.models.preprocessing import Preprocessing

if TYPE_CHECKING:
    from ladder_ray.core.classes import Classes

Library = Literal["timm", "torchvision", "transformers", "zero-shot", "python", "onnx"]
Form = Literal["logits", "softmax", "sigmoid"]


@dataclass(frozen=True)
class HookPoint:
    """A hidden tensor: what a layer is given or what it gives, at its last call."""

    layer: str
    side: Literal["input", "output"]


@dataclass(frozen=True)
class Readout:
    """For a network whose output is not that of one last linear layer.

    Its features are some hidden tensors followed by its own logits, and its head reads those logits out.
    """

    taps: tuple[HookPoint, ...]
    key: str | int | None  # of the scores, if the network returns a dictionary or a tuple
    form: Form
    features: int  # the width of the hidden tensors together
    logits: int
    scale: float  # on the logits, so that they neither drown the rest nor vanish; a power of two, which loses no digit


@dataclass(frozen=True)
class Architecture:
    """Enough for a library to rebuild the network without any download."""

    library: Library
    name: str  # for "python", an import path, or empty for a module that was handed over; for "onnx", an output
    arguments: dict[str, Any]
    head: str = ""  # the last layer's name, if it is a classifier
    readout: Readout | None = field(default=None, repr=False)  # a fingerprint takes it only where there is one

    @property
    def layout(self) -> torch.memory_format:
        """Channels last is faster, but other code may call `view` on a feature map, which it does not allow."""
        return torch.channels_last if self.library in ("timm", "torchvision") else torch.contiguous_format


@dataclass(frozen=True)
class Loaded:
    source: str  # by which it can be loaded again
    module: Any
    architecture: Architecture
    preprocessing: Preprocessing | None  # None where the model does not say
    outputs: Classes | None  # likewise
    multi_label: bool = False
    preprocessing_is_a_guess: bool = False  # it is that of the weights that training started from
    test_preprocessing: Preprocessing | None = None  # where a timm config has another size or crop for testing
