"""torchvision's classifiers: `resnet50` with its default weights, or `resnet50.IMAGENET1K_V1`."""

from collections.abc import Mapping
from typing import Any

import timm.data
from torchvision import models

from ladder_ray.core.errors import some
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.imagenet import described_classes
from ladder_ray.models.preprocessing import Preprocessing

PREFIX = "torchvision:"
# Their builders change the network when they are given weights.
_AS_PRETRAINED = {"inception_v3": {"aux_logits": True}, "googlenet": {"aux_logits": False}}


def load(source: str, *, pretrained: bool = True, metadata: Mapping[str, Any] | None = None) -> Loaded:
    """`metadata` are a checkpoint's arguments for the builder."""
    name, _, tag = source.removeprefix(PREFIX).partition(".")
    choices = models.get_model_weights(name)
    if tag and tag not in choices.__members__:
        raise ValueError(f"its weights are {some(list(choices.__members__))}")
    weights = choices[tag or "DEFAULT"]
    own, arguments = weights.transforms(), dict[str, Any]()
    if name in _AS_PRETRAINED and not pretrained:
        raise ValueError("no checkpoint tells whether it has transform_input. Build it yourself: python:MODULE:NAME")
    if name in _AS_PRETRAINED:
        arguments = {**_AS_PRETRAINED[name], "transform_input": True, "init_weights": False}
    elif name.startswith("vit_"):
        arguments = {"image_size": own.crop_size[0]}
    metadata = dict(metadata or {})
    if (pooling := metadata.pop("global_pool", "avg")) != "avg":
        raise ValueError(
            f"its checkpoint was trained with {pooling} pooling. Name timm's architecture, or your own code"
        )
    architecture = Architecture("torchvision", name, arguments | metadata)
    module = models.get_model(name, weights=weights, progress=False) if pretrained else build(architecture)
    size, resize = (3, own.crop_size[0], own.crop_size[-1]), tuple(own.resize_size)
    preprocessing = Preprocessing(size, own.interpolation.value, tuple(own.mean), tuple(own.std), resize=resize)
    known = timm.data.ImageNetInfo()  # in the same order, under names that differ a little
    theirs = {category: at for at, category in enumerate(weights.meta["categories"])}
    outputs = described_classes(known.label_names(), known.label_descriptions(), theirs)
    return Loaded(source, module, architecture, preprocessing, outputs)


def build(architecture: Architecture) -> Any:
    if architecture.name not in models.list_models(models):
        raise ValueError(f'this release of torchvision has no classifier "{architecture.name}"')
    return models.get_model(architecture.name, **{**architecture.arguments, "weights": None})
