"""From the name of a model to the library that loads it."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import ModelSettings
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.backbone import weights_of
from ladder_ray.models.hub import at_commit, has_file, load_errors, model_file
from ladder_ray.models.libraries import peft, python, timm, torchvision, transformers, zero_shot
from ladder_ray.models.paths import refuse_wrong_path
from ladder_ray.models.stored import copy_model, folder_of

IN_MEMORY = "a torch.nn.Module"


def load_model(
    model: str,
    settings: ModelSettings,
    size: tuple[int, int] | None,
    labels: Callable[[], Sequence[str]],
    arguments: Mapping[str, Any] | None = None,
) -> Loaded:
    """With a checkpoint to follow, no weights are fetched. `labels` are the data's, for a model that has none.

    `arguments` are those for the architecture's builder that the checkpoint records.
    """
    pretrained = settings.checkpoint is None
    with explained(model):
        if model.startswith(zero_shot.PREFIX):
            prefix = zero_shot.PREFIX + zero_shot.OPEN_CLIP * model.startswith(zero_shot.PREFIX + zero_shot.OPEN_CLIP)
            classes = settings.classes or labels()
            if len(classes) < 2 or all(name.lstrip("-").isdigit() for name in classes):
                raise InputError("A zero-shot model needs two or more classes in words. List them in model.classes.")
            return zero_shot.load(prefix + anchored(model.removeprefix(prefix)), classes, settings.prompts)
        if model.startswith(python.PREFIX):
            return python.load(model)
        if model.startswith(torchvision.PREFIX):
            return torchvision.load(model, pretrained=pretrained, metadata=arguments)
        with located(model) as (source, name):
            if pretrained and _has_config(name) and has_file(name, peft.CONFIG):
                return replace(peft.load(name), source=at_commit(source, peft.CONFIG))
            source = at_commit(source)
            if is_transformers(name):
                if arguments:
                    raise ValueError(f"its checkpoint records {min(arguments)}, which transformers takes from a config")
                if settings.checkpoint and (Location.of(settings.checkpoint).parent / "config.json").is_file():
                    raise InputError("transformers wrote that checkpoint. Give its folder as the model instead.")
                return replace(transformers.load(name, pretrained=pretrained), source=source)
            return replace(timm.load(name, size, pretrained=pretrained, arguments=arguments), source=source)


def load_timm(model: str, side: int | None = None, *, pretrained: bool = True) -> Loaded:
    with explained(model), located(model) as (source, name):
        if is_transformers(name):
            raise ValueError("it is a transformers model, and this takes one of timm's")
        return replace(timm.load(name, (side, side) if side else None, pretrained=pretrained), source=source)


def from_module(original: nn.Module) -> Loaded:
    """As its library's own if that builds the very same layers, since its bundle then needs none of the user's code."""
    module = python.plain_copy(original)
    patched = any(one._forward_hooks or one._forward_pre_hooks or "forward" in vars(one) for one in module.modules())
    for package, library in (("timm", timm), ("transformers", transformers)):
        if type(module).__module__.startswith(f"{package}.") and not patched:
            with suppress(Exception):  # whatever the user has changed in it
                loaded: Loaded = library.described(module, IN_MEMORY)
                if _layers(library.build(loaded.architecture)) == _layers(module):
                    return replace(loaded, preprocessing_is_a_guess=not _is_as_saved(module, library))
    return Loaded(IN_MEMORY, module, Architecture("python", "", {}), None, None)


def _is_as_saved(module: nn.Module, library: Any) -> bool:
    """Whether it still has the weights of its folder or repository, whose preprocessing is then its own."""
    with suppress(Exception):  # that may be gone, or hold no classifier
        return bool(origin := library.origin(module)) and weights_of(library.load(origin).module) == weights_of(module)
    return False


def _layers(module: nn.Module) -> list[tuple[str, type, str]]:
    idle = (nn.Dropout, nn.Identity)  # when it is not training
    layers = [(name, one) for name, one in module.named_modules() if not isinstance(one, idle)]
    return [(name, type(one), one.extra_repr()) for name, one in layers if "Drop" not in type(one).__name__]


def _has_config(name: str) -> bool:
    return bool(folder_of(name)) or ("/" in name and ":" not in name)


def is_transformers(name: str) -> bool:
    config = json.loads(model_file(name, "config.json").read_bytes()) if _has_config(name) else {}
    return "model_type" in config and "pretrained_cfg" not in config


def anchored(model: str) -> str:
    """A folder by its whole path, since a later command may be run from elsewhere."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


@contextmanager
def located(model: str) -> Iterator[tuple[str, str]]:
    """The name to record, and the one to load: of a copy on this machine, if it is in an object store."""
    if "://" not in model:
        refuse_wrong_path(model)
        yield anchored(model), anchored(model)
        return
    folder = Location.of(model)
    with tempfile.TemporaryDirectory(prefix="ladder-model-") as copy:  # the bundle keeps it, so the cache need not
        copy_model(folder, Path(copy))
        yield str(folder), copy


def explained(model: str) -> AbstractContextManager[None]:
    return load_errors(f"The model {model} does not load as a classifier")
