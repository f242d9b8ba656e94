"""transformers' image classifiers, by folder or hub name."""

import json
import re
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import HFValidationError
from PIL import Image

from ladder_ray.core.classes import Classes
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.hub import from_pretrained, quiet_transformers
from ladder_ray.models.imagenet import classes_of
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.processors import is_naflex

# Weights of pretraining, or constants that older releases saved, which no classifier reads.
_UNREAD = re.compile(r"(^|\.)(pooler\.dense\.|mask_token|position_ids|relative_position_index|num_batches_tracked)")
_OWN_CODE = "For a class of your own, use python:MODULE:NAME or hand the module over from Python"


def load(name: str, *, pretrained: bool = True) -> Loaded:
    transformers = quiet_transformers()
    kind = transformers.AutoModelForImageClassification
    if not pretrained:
        config = from_pretrained(transformers.AutoConfig, name)
        return described(kind.from_config(config, trust_remote_code=False).float(), name, name)
    module, report = from_pretrained(kind, name, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"]:  # transformers would leave them random
        raise ValueError(f'it has no weights for "{min(report["missing_keys"])}"')
    if unexpected := [key for key in report["unexpected_keys"] if not _UNREAD.search(key)]:
        raise ValueError(f'{type(module).__name__} has no place for its "{min(unexpected)}". {_OWN_CODE}')
    for saved_by in module.config.architectures or ():
        if saved_by.casefold() != type(module).__name__.casefold() and not hasattr(transformers, saved_by):
            raise ValueError(f"it was saved by {saved_by}, which transformers does not have. {_OWN_CODE}")
    return described(module, name, name)


def described(module: Any, source: str, place: str | None = None) -> Loaded:
    """Its image processor is in `place`, or else where the module was loaded from."""
    config, preprocessing = module.config, saved_preprocessing(place or origin(module))
    architecture = Architecture("transformers", config.model_type, portable_config(config))
    multi_label = config.problem_type == "multi_label_classification"
    return Loaded(source, module.eval(), architecture, preprocessing, _outputs(config.id2label), multi_label)


def origin(module: Any) -> str | None:
    """The folder or hub name that a module was loaded from."""
    return str(module.config.name_or_path) or None


def saved_preprocessing(name: str | None) -> Preprocessing | None:
    try:
        return own_preprocessing(name) if name else None
    except (OSError, HFValidationError):  # it was saved without its image processor, or its folder is gone
        return None


def portable_config(config: Any) -> dict[str, Any]:
    """Without the path that it was read from, or code that it names."""
    fields = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in fields.items() if key not in ("_name_or_path", "auto_map")}


def config_of(architecture: Architecture) -> Any:
    return quiet_transformers().CONFIG_MAPPING[architecture.name].from_dict(dict(architecture.arguments))


def build(architecture: Architecture) -> Any:
    kind = quiet_transformers().AutoModelForImageClassification
    return kind.from_config(config_of(architecture), trust_remote_code=False).float()


def own_preprocessing(name: str) -> Preprocessing:
    """The model's image processor crops. Its scaling is measured, since processors describe it in many ways."""
    processor = from_pretrained(quiet_transformers().AutoImageProcessor, name)
    if is_naflex(processor):
        raise ValueError(
            "a NaFlex model sees each image at a size of its own. Audit a table of its features and logits"
        )
    channels = np.size(getattr(processor, "image_mean", None) or (0, 0, 0))
    grey = channels == 1 and not processor.do_convert_rgb
    noise = np.random.default_rng(0).integers(0, 256, (2, 12, 16, 3), dtype=np.uint8)
    wide, tall = (
        Image.fromarray(one).resize(size).convert("L" if grey else "RGB")
        for one, size in zip(noise, ((640, 480), (300, 500)), strict=True)
    )
    pixels, other = (processor(one, do_rescale=False, do_normalize=False).pixel_values[0] for one in (wide, tall))
    if pixels.shape != other.shape:
        raise ValueError("its image processor gives images of different sizes")
    bands = np.asarray(pixels)
    if channels == 4:  # Pillow's images have three, so the first stands in for the fourth
        bands, unchanged = bands[[0, 1, 2, 0]], {"do_resize": False, "do_center_crop": False, "do_convert_rgb": False}
        normalised = processor(bands.astype(np.uint8), input_data_format="channels_first", **unchanged)
    else:
        normalised = processor(wide)
    mean, std = [], []
    for plain, scaled in zip(bands, np.asarray(normalised.pixel_values[0]), strict=True):
        slope, level = np.polyfit(plain.ravel() / 255, scaled.ravel(), 1)
        if not np.allclose(slope * plain.astype(np.uint8) / 255 + level, scaled, atol=1e-4 * slope):
            raise ValueError("its image processor does more than crop and scale")
        mean.append(round(float(-level / slope), 6))
        std.append(round(float(1 / slope), 6))
    interpolation = Image.Resampling(processor.resample).name.lower() if isinstance(processor.resample, int) else ""
    config = processor.to_json_string()
    return Preprocessing(bands.shape, interpolation, tuple(mean), tuple(std), processor=config)


def _outputs(labels: dict[int, str]) -> Classes | None:
    descriptions = [str(labels[at]) for at in range(len(labels))]
    return None if descriptions == [f"LABEL_{at}" for at in range(len(labels))] else classes_of(descriptions)
