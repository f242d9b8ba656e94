"""A network as data, which can be sent to a worker or kept in a bundle."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.models.architecture import Architecture, Library
from ladder_ray.models.layers import first_convolution, layers_like_head, reshape
from ladder_ray.models.libraries import python, timm, torchvision, transformers, zero_shot
from ladder_ray.models.network import HookedNetwork, Network
from ladder_ray.models.onnx_classifier.network import OnnxNetwork
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import ImageModel, best_device

_BUILDERS: Mapping[Library, Callable[[Architecture], Any]] = {
    "timm": timm.build,
    "torchvision": torchvision.build,
    "transformers": transformers.build,
    "zero-shot": zero_shot.build,
}


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    preprocessing: Preprocessing
    weights: bytes  # a safetensors file
    # For the library "python": the user's module, or the import path that they gave this command. Never from a file.
    code: nn.Module | str | None = field(default=None, compare=False)
    workdir: str = field(default_factory=os.getcwd, compare=False)  # to import it from, since a worker has another

    @cached_property
    def fingerprint(self) -> str:
        readout = self.architecture.readout
        return digest(self.architecture, repr(self.preprocessing), self.weights, *([readout] if readout else []))

    def build(self, device: torch.device | None = None) -> ImageModel:
        if self.architecture.library == "onnx":
            return OnnxNetwork(self.architecture, self.preprocessing, self.weights, device or best_device())
        return Network(self.module(), self.architecture, self.preprocessing, device or best_device())

    def hooked(self) -> HookedNetwork:
        """The network in the form in which it is trained."""
        if self.architecture.library == "onnx":
            raise InputError(
                "An ONNX file can be run but not trained, so its backbone cannot be repaired. Repair the head instead: "
                "leave repair.method and repair.layers as they are by default. Or audit the model in PyTorch."
            )
        if self.architecture.readout:
            raise InputError(
                "This model's output is not that of one last linear layer, which a repair of the backbone has to "
                "train. Repair the head instead: leave repair.method and repair.layers as they are by default."
            )
        return HookedNetwork(self.module(), self.architecture.head, self.architecture.layout)

    def module(self) -> Any:
        """The library's own."""
        module = self._blank()
        # Bundles up to release 0.3.0 kept the wrappers of compiled blocks in their keys.
        weights = {
            key.replace("._orig_mod.", "."): values for key, values in safetensors.torch.load(self.weights).items()
        }
        for layer in filter(None, (first_convolution(module), *layers_like_head(module, self.architecture.head))):
            reshape(module, layer, weights)
        module.load_state_dict(weights)
        return module.eval()

    def _blank(self) -> Any:
        if self.architecture.library != "python":
            return _BUILDERS[self.architecture.library](self.architecture)
        if self.code is None:
            raise InputError(
                "This network is built by your own code, which Ladder imports only when you name it: "
                f"--set model.code={self.architecture.name or 'package.module:function'}"
            )
        return python.imported(self.code, self.workdir) if isinstance(self.code, str) else copy.deepcopy(self.code)


def weights_of(module: nn.Module) -> bytes:
    return safetensors.torch.save({key: value.cpu().contiguous().clone() for key, value in module.state_dict().items()})


def timm_backbone(module: Any, preprocessing: Preprocessing) -> Backbone:
    return Backbone(timm.architecture_of(module), preprocessing, weights_of(module))
