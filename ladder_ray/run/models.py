"""A trained classifier as a folder in timm's layout, which `audit` and timm itself read."""

import json
from collections.abc import Sequence

from ladder_ray.models.backbone import Backbone
from ladder_ray.run.folders import UNFINISHED, OwnFolder


class ModelFolder(OwnFolder):
    kind = "model"
    is_private = False
    results = ("model.safetensors", "config.json")

    @property
    def finished(self) -> bool:
        return (self.root / "config.json").is_file() and not (self.root / UNFINISHED).is_file()


def timm_files(backbone: Backbone, classes: Sequence[str]) -> dict[str, bytes]:
    """The config comes last, so that timm never loads half a model."""
    return {"model.safetensors": backbone.weights, "config.json": timm_config(backbone, classes)}


def timm_config(backbone: Backbone, classes: Sequence[str]) -> bytes:
    module = backbone.module()
    own, count = module.pretrained_cfg, module.num_classes
    layout = {name: own[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in own}
    config = {
        "architecture": backbone.architecture.name,
        "num_classes": count,
        **({"label_names": classes} if classes else {}),
        "model_args": backbone.architecture.arguments,
        "pretrained_cfg": {**backbone.preprocessing.timm_config, **layout, "num_classes": count},
    }
    return json.dumps(config, indent=2).encode()
