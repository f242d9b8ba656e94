"""What a library gives when it loads a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch

from ladder_ray.models.view import View

if TYPE_CHECKING:
    from ladder_ray.core.classes import Classes

Library = Literal["timm", "torchvision", "transformers", "zero-shot", "python"]


@dataclass(frozen=True)
class Architecture:
    """Enough for a library to rebuild the network without any download."""

    library: Library
    name: str  # for "python", an import path; empty for a module that was handed over
    arguments: dict[str, Any]
    head: str = ""  # the last layer's name, if it is a classifier

    @property
    def layout(self) -> torch.memory_format:
        """Channels last is faster, but other code may call `view` on a feature map, which it does not allow."""
        return torch.channels_last if self.library in ("timm", "torchvision") else torch.contiguous_format


@dataclass(frozen=True)
class Loaded:
    source: str  # by which it can be loaded again
    module: Any
    architecture: Architecture
    view: View | None  # None where the model does not say
    outputs: Classes | None  # likewise
    multi_label: bool = False
