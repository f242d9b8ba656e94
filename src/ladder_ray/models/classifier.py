"""The audited classifier, split into a backbone that gives features and a linear head."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import timm
import torch
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.models.view import Pixels, View, best_device


@dataclass(frozen=True)
class Architecture:
    """Enough for a library to rebuild the network without any download."""

    library: Literal["timm"]
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Backbone:
    """A network as data, which can be sent to a worker or kept in a bundle."""

    architecture: Architecture
    view: View
    weights: bytes  # a safetensors file

    @classmethod
    def of(cls, module: Any, view: View) -> Self:
        architecture = Architecture("timm", module.pretrained_cfg["architecture"], timm.models.get_model_args(module))
        weights = {key: value.cpu().contiguous().clone() for key, value in module.state_dict().items()}
        return cls(architecture, view, safetensors.torch.save(weights))

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.architecture, self.view, self.weights)

    def build(self) -> "Network":
        return Network(self.module(), self.view, best_device())

    def module(self) -> Any:
        if not timm.is_model(self.architecture.name):
            raise InputError(f'This release of timm has no architecture "{self.architecture.name}".')
        module = timm.create_model(self.architecture.name, pretrained=False, **self.architecture.arguments)
        module.load_state_dict(safetensors.torch.load(self.weights))
        return module.eval()


class Network:
    def __init__(self, module: Any, view: View, device: torch.device) -> None:
        self.view = view
        self._device = device
        self._module = module.eval().to(device, memory_format=torch.channels_last)

    @torch.inference_mode()
    def embed_images(self, pixels: Pixels) -> Floats:
        # cuDNN rounds convolutions to TF32 unless told not to, which can change an audited prediction.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            maps = self._module.forward_features(self.view.normalise(pixels, self._device))
            return np.asarray(self._module.forward_head(maps, pre_logits=True).flatten(1).cpu().numpy())


@dataclass(frozen=True)
class Classifier:
    source: str
    backbone: Backbone
    head: Heads
    classes: tuple[str, ...]
    aliases: Mapping[str, int]  # other names that a table may give the classes


def load_classifier(model: str | Path) -> Classifier:
    source, module, view = load_timm(model)
    try:
        return Classifier(source, Backbone.of(module, view), linear_head(module, view), *class_names(module))
    except Exception as error:
        raise _refusal(model, error) from error


def load_timm(model: str | Path, side: int | None = None, *, pretrained: bool = True) -> tuple[str, Any, View]:
    """A timm folder, a hub name such as `timm/resnet50.a1_in1k`, or a name that timm knows: where it is, its module,
    and how it sees an image, at its own size or at `side`.
    """
    if "://" in str(model):
        with _fetched(place := Location.of(model)) as copy:
            return str(place), *load_timm(copy, side, pretrained=pretrained)[1:]
    folder, name = Path(model).expanduser(), str(model)
    if folder.is_dir():
        source = str(folder.resolve())
        name = f"local-dir:{source}"
    elif folder.is_file():
        raise InputError(f"The model {model} is a file. Give the timm folder that holds config.json and the weights.")
    elif name.startswith(("/", ".", "~")) or name.count("/") > 1 or ("/" in name and folder.parent.is_dir()):
        raise InputError(f"The model folder {model} does not exist.")
    else:
        source, name = name, f"hf-hub:{name}" if "/" in name and ":" not in name else name
    try:
        module: Any = timm.create_model(name, pretrained=pretrained)
        if side and module.pretrained_cfg.get("fixed_input_size"):
            module = timm.create_model(name, pretrained=pretrained, img_size=side)
        view = TypeAdapter(View).validate_python(timm.data.resolve_model_data_config(module))
    except Exception as error:  # timm, torch, safetensors and the hub each raise their own kinds
        raise _refusal(model, error) from error
    return source, module.eval(), replace(view, input_size=(view.input_size[0], side, side)) if side else view


@contextmanager
def _fetched(folder: Location) -> Iterator[str]:
    """A copy on this machine, because timm reads no object store."""
    if not (folder / "config.json").is_file():
        raise InputError(f"The model {folder} has no config.json. Give the timm folder that holds it and the weights.")
    with tempfile.TemporaryDirectory(prefix="ladder-model-") as copy:
        for entry in folder.entries():
            if entry.is_file:
                Path(copy, entry.base_name).write_bytes((folder / entry.base_name).read())
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(Path(copy).resolve()), str(folder))) from error


def _refusal(model: str | Path, error: Exception) -> InputError:
    return InputError(f"The model {model} does not load as a timm classifier: {first_line(error)}")


@torch.inference_mode()
def linear_head(module: Any, view: View) -> Heads:
    """Take the last layer, and check that it really turns the features into the model's own logits."""
    layer = module.get_classifier()
    if not isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) or module.num_classes < 2:
        raise ValueError("it must end in one linear layer with an output for each of two or more classes")
    weight = layer.weight.flatten(1).numpy().copy()
    bias = np.zeros(len(weight), weight.dtype) if layer.bias is None else layer.bias.numpy().copy()
    probe = np.random.default_rng(0).integers(0, 256, (1, *view.input_size), dtype=np.uint8)
    cpu = torch.device("cpu")
    features = Network(module, view, cpu).embed_images(probe)
    logits = module(view.normalise(probe, cpu)).numpy()
    if not np.isfinite(logits).all():
        raise ValueError("its output is not finite")
    if features.shape[1] != weight.shape[1] or not np.allclose(features @ weight.T + bias, logits, 1e-3, 1e-3):
        raise ValueError("its logits are not a linear function of its last features")
    return Heads.single(weight, bias)


def class_names(module: Any) -> tuple[tuple[str, ...], dict[str, int]]:
    config, count = module.pretrained_cfg, module.num_classes
    labels, descriptions = config.get("label_names"), config.get("label_descriptions") or {}
    if isinstance(labels, dict):
        labels = [labels.get(str(at), labels.get(at, at)) for at in range(count)]
    if not labels and (subset := timm.data.infer_imagenet_subset(module)):
        known = timm.data.ImageNetInfo(subset)  # timm's own weights carry no names; it keeps them here
        labels, descriptions = known.label_names(), known.label_descriptions(as_dict=True)
    labels = [str(label) for label in labels or range(count)]
    if len(set(labels)) != count or len(labels) != count:
        raise ValueError(f"its label_names must be {count} different names, one for each output")
    words = [descriptions.get(label, label).split(",")[0] if descriptions else label for label in labels]
    repeats = Counter(words)
    classes = tuple(
        word if repeats[word] == 1 else f"{word} ({label})" for word, label in zip(words, labels, strict=True)
    )
    return classes, {label: at for at, label in enumerate(labels)}
