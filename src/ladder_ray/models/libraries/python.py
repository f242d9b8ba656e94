"""The user's own code: `package.module:name`, where the name is a module, or makes one when called."""

import copy
import pkgutil
import sys
from pathlib import Path

from torch import nn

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
    return copy.deepcopy(module).cpu().float().eval()
