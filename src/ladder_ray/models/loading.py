"""From the name of a model to the library that loads it."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from torch import nn

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import ModelSettings
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.hub import model_file
from ladder_ray.models.libraries import python, timm, torchvision, transformers, zero_shot
from ladder_ray.models.paths import refuse_wrong_path

HANDED_OVER = "a torch.nn.Module"


def load_model(
    model: str, settings: ModelSettings, size: tuple[int, int] | None, labels: Callable[[], Sequence[str]]
) -> Loaded:
    """With a checkpoint to follow, no weights are fetched. `labels` are the data's, for a model that has none."""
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
            return torchvision.load(model, pretrained=pretrained)
        with located(model) as (source, name):
            if is_transformers(name):
                if settings.checkpoint and (Location.of(settings.checkpoint).parent / "config.json").is_file():
                    raise InputError("transformers wrote that checkpoint. Give its folder as the model instead.")
                return replace(transformers.load(name, pretrained=pretrained), source=source)
            return replace(timm.load(name, size, pretrained=pretrained), source=source)


def load_timm(model: str, side: int | None = None, *, pretrained: bool = True) -> Loaded:
    with explained(model), located(model) as (source, name):
        if is_transformers(name):
            raise ValueError("it is a transformers model, and this takes one of timm's")
        return replace(timm.load(name, (side, side) if side else None, pretrained=pretrained), source=source)


def handed_over(given: nn.Module) -> Loaded:
    """As its library's own if that builds the very same layers, since its bundle then needs none of the user's code."""
    module = python.plain_copy(given)
    patched = any(one._forward_hooks or one._forward_pre_hooks or "forward" in vars(one) for one in module.modules())
    for package, library in (("timm", timm), ("transformers", transformers)):
        if type(module).__module__.startswith(f"{package}.") and not patched:
            with suppress(Exception):  # whatever the user has changed in it
                loaded: Loaded = library.described(module, HANDED_OVER)
                if _layers(library.build(loaded.architecture)) == _layers(module):
                    return loaded
    return Loaded(HANDED_OVER, module, Architecture("python", "", {}), None, None)


def _layers(module: nn.Module) -> list[tuple[str, type, str]]:
    idle = (nn.Dropout, nn.Identity)  # when it is not training
    layers = [(name, one) for name, one in module.named_modules() if not isinstance(one, idle)]
    return [(name, type(one), one.extra_repr()) for name, one in layers if "Drop" not in type(one).__name__]


def is_transformers(name: str) -> bool:
    has_config = Path(name).is_dir() or ("/" in name and ":" not in name)
    config = json.loads(model_file(name, "config.json").read_bytes()) if has_config else {}
    return "model_type" in config and "pretrained_cfg" not in config


def anchored(model: str) -> str:
    """A folder by its whole path, since a later command may be run from elsewhere."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


@contextmanager
def located(model: str) -> Iterator[tuple[str, str]]:
    """The name to record, and the one to load: of a copy on this machine, if it is in an object store."""
    if "://" in model:
        with _fetched(place := Location.of(model)) as copy:
            yield str(place), copy
    else:
        refuse_wrong_path(model)
        yield anchored(model), anchored(model)


@contextmanager
def _fetched(folder: Location) -> Iterator[str]:
    if not (folder / "config.json").is_file():
        raise InputError(f"The model {folder} has no config.json. Give the folder that holds it and the weights.")
    with tempfile.TemporaryDirectory(prefix="ladder-model-") as copy:
        for entry in folder.entries():
            if entry.is_file:
                Path(copy, entry.base_name).write_bytes((folder / entry.base_name).read())
        yield copy


@contextmanager
def explained(model: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library, torch, safetensors and the hub raise their own kinds
        raise InputError(f"The model {model} does not load as a classifier: {first_line(error)}") from error
