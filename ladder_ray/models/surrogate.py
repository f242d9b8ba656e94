"""Surrogates: other backbones, whose features show what the classifier's own leave out."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ladder_ray.core.digest import digest
from ladder_ray.models.backbone import Backbone, timm_backbone
from ladder_ray.models.hub import from_pretrained, load_errors, pinned, quiet_transformers, revision
from ladder_ray.models.loading import is_transformers, load_timm
from ladder_ray.models.positions import keep_registers
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.processors import halved, is_naflex, naflex_inputs, own_side, processor_preprocessing
from ladder_ray.models.running import ImageModel, best_device

_FAILED = "The surrogate {} does not load with timm or transformers"


@dataclass(frozen=True)
class TransformersBackbone:
    """Which model to load, in a form that can be sent to a worker."""

    name: str  # with its commit
    preprocessing: Preprocessing
    fingerprint: str
    naflex_patch: int = 0

    def build(self) -> ImageModel:
        with load_errors(_FAILED.format(self.name)):
            return _Transformer(self)


Surrogate = Backbone | TransformersBackbone


def load_surrogate(name: str, resolution: int | None, light_side: int | None) -> Surrogate:
    """A timm or transformers model, by folder or hub name.

    With no `resolution`, a vision transformer from transformers sees little more than `light_side` pixels a side.
    """
    with load_errors(_FAILED.format(name)):
        if not is_transformers(name):
            loaded = load_timm(name, resolution)
            assert loaded.preprocessing
            return timm_backbone(loaded.module, loaded.preprocessing)
        transformers = quiet_transformers()
        config = from_pretrained(transformers.AutoConfig, name)
        processor = from_pretrained(transformers.AutoImageProcessor, name)
        side = own_side(processor)
        patch = getattr(getattr(config, "vision_config", config), "patch_size", 0)
        if light_side and patch:
            side = min(halved(side, patch), -(-light_side // patch) * patch)
        preprocessing = processor_preprocessing(processor, resolution or side)
        fingerprint = digest(revision(name), repr(preprocessing), "window")
        return TransformersBackbone(pinned(name), preprocessing, fingerprint, patch if is_naflex(processor) else 0)


class _Transformer(ImageModel):
    def __init__(self, source: TransformersBackbone) -> None:
        self.preprocessing, self.device, self._patch = source.preprocessing, best_device(), source.naflex_patch
        kind = quiet_transformers().AutoModel
        model, loaded = from_pretrained(kind, source.name, dtype=torch.float32, output_loading_info=True)
        missing = loaded["missing_keys"]
        if not all("pooler." in key for key in missing):
            raise ValueError(f"{len(missing)} of its weights are missing")
        self._pools = not missing  # a ViT that was trained to classify has no pooler, and reads its first token
        self._model: Any = getattr(model, "vision_model", model).eval().to(self.device)
        if not self._patch:
            keep_registers(self._model, self.preprocessing.input_size[1])
        resizes = "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        self.embed_images(np.zeros((1, *self.preprocessing.input_size), np.uint8))

    def vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._patch:
            return torch.as_tensor(self._model(*naflex_inputs(inputs, self._patch)).pooler_output)
        output = self._model(pixel_values=inputs, **self._options)
        pooled = getattr(output, "pooler_output", None) if self._pools else None
        return torch.as_tensor(output.last_hidden_state[:, 0] if pooled is None else pooled)
