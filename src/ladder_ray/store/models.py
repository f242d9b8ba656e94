"""A trained classifier as a folder in timm's layout, which `audit` and timm itself read."""

import json
from collections.abc import Sequence

from ladder_ray.models.classifier import Backbone
from ladder_ray.store.folders import OwnFolder


class ModelFolder(OwnFolder):
    kind = "model"

    @property
    def finished(self) -> bool:
        return (self.root / "config.json").is_file()

    def write(self, backbone: Backbone, classes: Sequence[str]) -> None:
        """The config comes last, so that timm never loads half a model."""
        view, own = backbone.view, backbone.module().pretrained_cfg
        layout = {name: own[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in own}
        config = {
            "architecture": backbone.architecture.name,
            "num_classes": len(classes),
            "label_names": classes,
            "model_args": backbone.architecture.arguments,
            "pretrained_cfg": {**vars(view), **layout, "num_classes": len(classes)},
        }
        (self.root / "model.safetensors").write(backbone.weights)
        (self.root / "config.json").write(json.dumps(config, indent=2).encode())
