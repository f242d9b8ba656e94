"""timm models: a folder, a hub name such as `timm/resnet50.a1_in1k`, or a name that timm knows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from pydantic import TypeAdapter

from ladder_ray.core.classes import Classes
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.hub import pinned
from ladder_ray.models.imagenet import described_classes, imagenet
from ladder_ray.models.preprocessing import Preprocessing, Sides


def load(
    name: str, size: Sides | None = None, *, pretrained: bool = True, arguments: Mapping[str, Any] | None = None
) -> Loaded:
    """At its own size, or at `size`. `arguments` go to timm's builder."""
    where, options = name.removeprefix("hf-hub:").removeprefix("hf_hub:"), dict(arguments or {})
    if Path(name).is_dir():
        where = f"local-dir:{name}"
    elif "/" in where and ":" not in where:
        where = f"hf-hub:{pinned(where)}"
    elif pretrained and timm.is_model(name) and (source := getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)):
        options["pretrained_cfg_overlay"] = {"hf_hub_id": pinned(source)}
    module: Any = timm.create_model(where, pretrained=pretrained, **options)
    config = module.pretrained_cfg
    if size and config.get("fixed_input_size") and size != tuple(config["input_size"][1:]):
        options["img_size"] = size[0] if size[0] == size[1] else size
        module = timm.create_model(where, pretrained=pretrained, **options)
    loaded = described(module, name)
    assert loaded.preprocessing
    if size:
        resized = replace(loaded.preprocessing, input_size=(loaded.preprocessing.input_size[0], *size))
        return replace(loaded, preprocessing=resized, test_preprocessing=None)
    return loaded


def described(module: Any, source: str) -> Loaded:
    configs = (timm.data.resolve_model_data_config(module, use_test_size=testing) for testing in (False, True))
    usual, test = map(TypeAdapter(Preprocessing).validate_python, configs)
    loaded = Loaded(source, module.eval(), architecture_of(module), usual, _outputs(module))
    return loaded if test == usual else replace(loaded, test_preprocessing=test)


def origin(module: Any) -> str | None:
    """The folder or name that a module may have been loaded from, if that can be tried without a download."""
    config = module.pretrained_cfg
    if not config.get("source") and config.get("hf_hub_id"):
        is_cached = isinstance(try_to_load_from_cache(config["hf_hub_id"].partition("@")[0], "model.safetensors"), str)
        return f"{config['architecture']}.{config.get('tag', '')}" if is_cached else None
    return {"local-dir": config.get("file"), "hf-hub": config.get("hf_hub_id")}.get(config.get("source"))


def architecture_of(module: Any) -> Architecture:
    return Architecture("timm", module.pretrained_cfg["architecture"], timm.models.get_model_args(module))


def build(architecture: Architecture) -> Any:
    if not timm.is_model(architecture.name):
        raise ValueError(f'this release of timm has no architecture "{architecture.name}"')
    return timm.create_model(architecture.name, pretrained=False, **architecture.arguments)


def _outputs(module: Any) -> Classes | None:
    config, count = module.pretrained_cfg, module.num_classes
    labels, descriptions = config.get("label_names"), config.get("label_descriptions") or {}
    if isinstance(labels, dict):
        labels = [labels.get(str(at), labels.get(at, at)) for at in range(count)]
    if not labels or not count:  # timm's own weights carry no names; it keeps them apart
        return imagenet(subset) if (subset := timm.data.infer_imagenet_subset(module)) else None
    labels = list(map(str, labels))
    if len(labels) != count:
        raise ValueError(f"its label_names must be {count} names, one for each output")
    if not descriptions:
        return Classes.listed(labels)
    return described_classes(labels, [descriptions.get(label, label) for label in labels])
