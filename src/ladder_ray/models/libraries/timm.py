"""timm models: a folder, a hub name such as `timm/resnet50.a1_in1k`, or a name that timm knows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from pydantic import TypeAdapter

from ladder_ray.core.classes import Classes
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.view import View


def load(name: str, size: tuple[int, int] | None = None, *, pretrained: bool = True) -> Loaded:
    """At its own size, or at `size`."""
    where = (
        f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name and ":" not in name else name
    )
    module: Any = timm.create_model(where, pretrained=pretrained)
    if (
        size
        and module.pretrained_cfg.get("fixed_input_size")
        and size != tuple(module.pretrained_cfg["input_size"][1:])
    ):
        module = timm.create_model(where, pretrained=pretrained, img_size=size[0] if size[0] == size[1] else size)
    loaded = described(module, name)
    assert loaded.view
    return replace(loaded, view=replace(loaded.view, input_size=(loaded.view.input_size[0], *size))) if size else loaded


def described(module: Any, source: str) -> Loaded:
    view = TypeAdapter(View).validate_python(timm.data.resolve_model_data_config(module))
    return Loaded(source, module.eval(), architecture_of(module), view, _outputs(module))


def architecture_of(module: Any) -> Architecture:
    return Architecture("timm", module.pretrained_cfg["architecture"], timm.models.get_model_args(module))


def build(architecture: Architecture) -> Any:
    if not timm.is_model(architecture.name):
        raise ValueError(f'this release of timm has no architecture "{architecture.name}"')
    return timm.create_model(architecture.name, pretrained=False, **architecture.arguments)


def imagenet(subset: str = "imagenet-1k") -> Classes:
    known = timm.data.ImageNetInfo(subset)
    return Classes.described(known.label_names(), known.label_descriptions())


def _outputs(module: Any) -> Classes | None:
    config, count = module.pretrained_cfg, module.num_classes
    labels, descriptions = config.get("label_names"), config.get("label_descriptions") or {}
    if isinstance(labels, dict):
        labels = [labels.get(str(at), labels.get(at, at)) for at in range(count)]
    if not labels or not count:  # timm's own weights carry no names; it keeps them apart
        return imagenet(subset) if (subset := timm.data.infer_imagenet_subset(module)) else None
    labels = list(map(str, labels))
    if len(set(labels)) != count or len(labels) != count:
        raise ValueError(f"its label_names must be {count} different names, one for each output")
    if not descriptions:
        return Classes(tuple(labels))
    return Classes.described(labels, [descriptions.get(label, label) for label in labels])
