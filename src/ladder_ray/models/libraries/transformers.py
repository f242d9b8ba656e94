"""transformers' image classifiers, by folder or hub name."""

import json
from typing import Any

import numpy as np
import torch
from PIL import Image

from ladder_ray.core.classes import Classes
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.hub import quiet_transformers
from ladder_ray.models.libraries.timm import imagenet
from ladder_ray.models.view import View


def load(name: str, *, pretrained: bool = True) -> Loaded:
    transformers = quiet_transformers()
    kind, trust = transformers.AutoModelForImageClassification, {"trust_remote_code": False}
    if not pretrained:
        return described(kind.from_config(transformers.AutoConfig.from_pretrained(name, **trust)).float(), name)
    module, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **trust)
    if report["missing_keys"]:  # transformers would leave them random
        raise ValueError(f'it has no weights for "{min(report["missing_keys"])}"')
    return described(module, name)


def described(module: Any, source: str) -> Loaded:
    config = module.config
    architecture = Architecture("transformers", config.model_type, portable_config(config))
    try:
        view = own_view(config.name_or_path)
    except OSError:  # it was saved without its image processor
        view = None
    multi_label = config.problem_type == "multi_label_classification"
    return Loaded(source, module.eval(), architecture, view, _outputs(config.id2label), multi_label)


def portable_config(config: Any) -> dict[str, Any]:
    """Without the path that it was read from, or code that it names."""
    fields = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in fields.items() if key not in ("_name_or_path", "auto_map")}


def config_of(architecture: Architecture) -> Any:
    return quiet_transformers().CONFIG_MAPPING[architecture.name].from_dict(dict(architecture.arguments))


def build(architecture: Architecture) -> Any:
    kind = quiet_transformers().AutoModelForImageClassification
    return kind.from_config(config_of(architecture), trust_remote_code=False).float()


def own_view(name: str) -> View:
    """The model's image processor crops. Its scaling is measured, since processors describe it in many ways."""
    processor = quiet_transformers().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    grey = np.size(getattr(processor, "image_mean", None) or (0, 0, 0)) == 1 and not processor.do_convert_rgb
    noise = np.random.default_rng(0).integers(0, 256, (2, 12, 16, 3), dtype=np.uint8)
    wide, tall = (
        Image.fromarray(one).resize(size).convert("L" if grey else "RGB")
        for one, size in zip(noise, ((640, 480), (300, 500)), strict=True)
    )
    pixels, other = (processor(one, do_rescale=False, do_normalize=False).pixel_values[0] for one in (wide, tall))
    if pixels.shape != other.shape:
        raise ValueError("its image processor gives images of different sizes")
    mean, std = [], []
    for plain, scaled in zip(np.asarray(pixels), np.asarray(processor(wide).pixel_values[0]), strict=True):
        slope, level = np.polyfit(plain.ravel() / 255, scaled.ravel(), 1)
        if not np.allclose(slope * plain.astype(np.uint8) / 255 + level, scaled, atol=1e-4 * slope):
            raise ValueError("its image processor does more than crop and scale")
        mean.append(round(float(-level / slope), 6))
        std.append(round(float(1 / slope), 6))
    channels, height, width = pixels.shape
    interpolation = Image.Resampling(processor.resample).name.lower() if isinstance(processor.resample, int) else ""
    return View((channels, height, width), interpolation, tuple(mean), tuple(std), processor=processor.to_json_string())


def _outputs(labels: dict[int, str]) -> Classes | None:
    descriptions = [str(labels[at]) for at in range(len(labels))]
    if descriptions == [f"LABEL_{at}" for at in range(len(labels))]:
        return None
    known = imagenet()
    alike = sum(known.aliases.get(one) == at for at, one in enumerate(descriptions))
    if len(labels) == len(known.names) and alike > 0.9 * len(labels):
        return known
    if len(set(descriptions)) == len(descriptions):
        return Classes(tuple(descriptions))
    return Classes.described(list(map(str, range(len(labels)))), descriptions)
