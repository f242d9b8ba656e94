"""The user's own code: `package.module:name`, where the name is a module, or makes one when called."""

import copy
import io
import pkgutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from ladder_ray.models.architecture import Architecture, Loaded

PREFIX = "python:"


def load(source: str) -> Loaded:
    architecture = Architecture("python", source.removeprefix(PREFIX), {})
    return Loaded(source, imported(source, str(Path.cwd())), architecture, None, None)


def imported(source: str, workdir: str) -> nn.Module:
    if workdir not in sys.path:  # as under `python -m`
        sys.path.append(workdir)
    found = pkgutil.resolve_name(source.removeprefix(PREFIX))
    module = found if isinstance(found, nn.Module) else found()
    if not isinstance(module, nn.Module):
        raise ValueError(f"it gives a {type(module).__name__}, not a torch.nn.Module")
    return plain_copy(module)


def plain_copy(module: nn.Module) -> nn.Module:
    """On the CPU, out of the wrappers that training puts round it, and with the user's own left as it was."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    # Weight normalisation leaves a computed weight, which cannot be copied, or a class that refuses to be pickled.
    held = (one for layer in module.modules() for one in vars(layer).values() if isinstance(one, torch.Tensor))
    detached = {id(one): one.detach().cpu() for one in held if not one.is_leaf}
    module = copy.deepcopy(module, detached).cpu().float().eval()
    for parent in list(module.modules()):  # a compiled block would not notice the hooks that read it
        for name, block in parent.named_children():
            if hasattr(block, "_orig_mod"):
                setattr(parent, name, block._orig_mod)
    for layer in filter(parametrize.is_parametrized, module.modules()):
        names: Any = layer.parametrizations
        computed = {name: property(partial(_parametrized, name)) for name in names}
        layer.__class__ = type(type(layer).__name__, type(layer).__bases__, computed)
    return _Scripted(module).eval() if isinstance(module, torch.jit.ScriptModule) else module


def _parametrized(name: str, layer: Any) -> Any:
    return layer.parametrizations[name]()


class _Scripted(nn.Module):
    """A TorchScript module that can be sent to a worker, which by itself it cannot."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self.script = torch.jit.load(io.BytesIO(script)) if isinstance(script, bytes) else script

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.script(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scripted, (self.script.save_to_buffer(),)
