"""The audited classifier, split into a backbone that gives features and a linear head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch

from ladder_ray.core.classes import Classes, audited_classes
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.settings import PreprocessSettings, Settings
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.backbone import Backbone, weights_of
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.libraries.timm import imagenet
from ladder_ray.models.loading import explained, load_model
from ladder_ray.models.network import Tapped, find_head
from ladder_ray.models.view import View


@dataclass(frozen=True)
class Classifier:
    source: str | None  # None, as is the backbone, where the data holds the features
    backbone: Backbone | None
    head: Heads
    classes: Classes
    output: int | None = None  # where one logit is audited, its place among the model's

    @property
    def network(self) -> Backbone:
        assert self.backbone, "this is asked only of an audit of images"
        return self.backbone


def load_classifier(
    model: str | Loaded, settings: Settings | None = None, labels: Callable[[], Sequence[str]] = tuple
) -> Classifier:
    """`labels` gives the data's, which a zero-shot model takes for its classes."""
    settings = settings or Settings()
    chosen, stated = settings.model, settings.preprocess
    with explained(model if isinstance(model, str) else model.source):
        loaded = load_model(model, chosen, _size(stated), labels) if isinstance(model, str) else model
        view, module = view_of(loaded, settings), loaded.module
        if chosen.checkpoint:
            checkpoint = Checkpoint.read(Location.of(chosen.checkpoint), trust_pickle=chosen.trust_pickle)
            checkpoint.load_into(module, view, chosen.prefix)
        elif loaded.architecture.library == "python" and isinstance(model, str):
            _refuse_random_weights(loaded, load_model(model, chosen, None, labels))
        backbone = _backbone(loaded, view, model)
    count = len(module.get_submodule(backbone.architecture.head).weight)
    if loaded.multi_label and count > 1 and chosen.output is None:
        raise InputError(f"The model {loaded.source} is multi-label. Choose the label to audit with model.output.")
    classes, output = audited_classes(_outputs(loaded, count, settings), chosen)
    return Classifier(loaded.source, backbone, head_of(backbone, output, chosen.threshold), classes, output)


def head_of(backbone: Backbone, output: int | None, threshold: float | None) -> Heads:
    weights, layer = safetensors.torch.load(backbone.weights), backbone.architecture.head
    weight = weights[f"{layer}.weight"].flatten(1).numpy()
    bias = weights[f"{layer}.bias"].numpy() if f"{layer}.bias" in weights else np.zeros(len(weight), weight.dtype)
    return Heads.of_layer(weight, bias, output, threshold)


def view_of(loaded: Loaded, settings: Settings) -> View:
    """The model's own, with what the user states laid over it. Nothing is guessed."""
    stated, size = settings.preprocess, _size(settings.preprocess)
    own = loaded.view if stated.pretrained or not settings.model.checkpoint else None
    if own is None and not (size and stated.mean):
        unsaid = "A checkpoint does not" if settings.model.checkpoint else f"The model ({loaded.source}) does not"
        shortcut = " Or set preprocess.pretrained=true, if it kept that of the pretrained weights." * bool(loaded.view)
        raise InputError(
            f"{unsaid} say how images are prepared. State preprocess.resize, crop, mean and std, such as 256, 224, "
            f"[0.485, 0.456, 0.406] and [0.229, 0.224, 0.225].{shortcut}"
        )
    mean, std = (stated.mean, stated.std) if stated.mean or own is None else (own.mean, own.std)
    if size:
        interpolation = stated.interpolation or (own.interpolation if own else "") or "bilinear"
        return View((len(mean), *size), interpolation, mean, std, resize=stated.resize)
    assert own
    return replace(own, input_size=(len(mean), *own.input_size[1:]), mean=mean, std=std)


def _size(stated: PreprocessSettings) -> tuple[int, int] | None:
    sides = stated.crop or stated.resize
    return (sides[0], sides[-1]) if sides else None


def _backbone(loaded: Loaded, view: View, given: str | Loaded) -> Backbone:
    module, architecture = loaded.module, replace(loaded.architecture, head=find_head(loaded.module, view))
    if architecture.library != "python":
        return Backbone(architecture, view, weights_of(module))
    # Weights do not show a change to the code, so what it makes of two images is part of the fingerprint too.
    with torch.no_grad():
        trial = Tapped(module, architecture.head).both(view.normalise(view.noise(), torch.device("cpu")))[0].numpy()
    architecture = replace(architecture, arguments={"trial": digest(f"{np.abs(trial).sum():.4g}", repr(type(module)))})
    return Backbone(architecture, view, weights_of(module), given if isinstance(given, str) else module)


def _refuse_random_weights(once: Loaded, again: Loaded) -> None:
    if weights_of(once.module) != weights_of(again.module):
        raise InputError(f"{once.source} gives other weights each time, so they are random. Set model.checkpoint.")


def _outputs(loaded: Loaded, count: int, settings: Settings) -> Classes:
    """A checkpoint's classes need not be those of its architecture's pretrained weights."""
    own, known = loaded.outputs, imagenet()
    if own and len(own.names) == count and not (settings.model.classes and settings.model.checkpoint):
        return own
    synsets = (
        {name: at for name, at in known.aliases.items() if name[1:].isdigit()} if count == len(known.names) else {}
    )
    return Classes(Classes.numbered(count).names, {**synsets, **{f"LABEL_{at}": at for at in range(count)}})
