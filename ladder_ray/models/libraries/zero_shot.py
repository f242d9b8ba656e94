"""An image-text model as a classifier: its image tower, and a head whose rows are the classes' names, embedded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import unit
from ladder_ray.core.classes import Classes
from ladder_ray.core.hypotheses import subject
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.encoder import EncoderSource, OpenClipEncoder, TransformersEncoder
from ladder_ray.models.hub import quiet_transformers
from ladder_ray.models.libraries import transformers

PREFIX, OPEN_CLIP = "zero-shot:", "open_clip:"
_NO_TEXT = {"width": 8, "heads": 1, "layers": 1, "vocab_size": 2}


class ZeroShot(nn.Module):
    def __init__(self, tower: Any) -> None:
        super().__init__()
        for name in ("text_model", "text_projection"):
            if hasattr(tower, name):
                delattr(tower, name)
        self.tower, self.head = tower, nn.Linear(1, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        tower = self.tower
        seen = tower.get_image_features(inputs).pooler_output if hasattr(tower, "get_image_features") else tower(inputs)
        return self.head(nn.functional.normalize(seen, dim=1))  # type: ignore[no-any-return]


def load(source: str, classes: Sequence[str], prompts: Sequence[str]) -> Loaded:
    name = source.removeprefix(PREFIX).removeprefix(OPEN_CLIP)
    in_open_clip = source.startswith(PREFIX + OPEN_CLIP)
    settings = EncoderSource(EncoderSettings(model=name, library="open_clip" if in_open_clip else "transformers"))
    encoder: OpenClipEncoder | TransformersEncoder
    if in_open_clip:
        encoder = OpenClipEncoder.load(settings)
        tower, preprocessing = encoder.model.visual, encoder.preprocessing
        keys = [key for key in ("embed_dim", "vision_cfg", "quick_gelu") if key in encoder.config]
        architecture = Architecture("zero-shot", "open_clip", {key: encoder.config[key] for key in keys})
    else:
        encoder = TransformersEncoder(settings)
        tower, preprocessing = encoder.model, transformers.own_preprocessing(settings.name)
        architecture = Architecture("zero-shot", tower.config.model_type, transformers.portable_config(tower.config))
    sentences = ([prompt.replace("{}", subject(one)) for prompt in prompts] for one in classes)
    rows = torch.tensor(unit(np.stack([encoder.embed_texts(some).mean(axis=0) for some in sentences])))
    scale, shift = encoder.model.logit_scale.exp().item(), getattr(encoder.model, "logit_bias", None)
    module = ZeroShot(tower).cpu()
    module.head = nn.Linear(rows.shape[1], len(rows))
    bias = torch.full((len(rows),), 0.0 if shift is None else shift.item())
    module.head.load_state_dict({"weight": scale * rows, "bias": bias})
    pinned, architecture = source.removesuffix(name) + settings.name, replace(architecture, head="head")
    return Loaded(pinned, module.eval(), architecture, preprocessing, Classes.listed(classes))


def build(architecture: Architecture) -> Any:
    if architecture.name != "open_clip":
        config = transformers.config_of(architecture)
        return ZeroShot(quiet_transformers().AutoModel.from_config(config, trust_remote_code=False).float())
    import open_clip

    arguments = architecture.arguments
    vision = {**arguments["vision_cfg"], "timm_model_pretrained": False}
    return ZeroShot(open_clip.CLIP(arguments["embed_dim"], vision, _NO_TEXT, arguments.get("quick_gelu", False)).visual)
