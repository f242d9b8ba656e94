"""The image-text encoder, through transformers or open_clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.nn.functional import normalize

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.hub import halved, processor_view, quiet_transformers, revision
from ladder_ray.models.running import ImageModel, best_device
from ladder_ray.models.view import View


class Encoder(ImageModel, TextEmbedder): ...


@dataclass(frozen=True)
class EncoderSource:
    """Which encoder to load, in a form that can be sent to a worker."""

    settings: EncoderSettings
    thrifty: bool = False  # at light effort: halve the resolution, unless the user set one

    @property
    def name(self) -> str:
        return str(self.settings.model)

    def build(self) -> Encoder:
        try:
            return (OpenClipEncoder if self.settings.library == "open_clip" else TransformersEncoder)(self)
        except Exception as error:  # each library, and the hub, raises its own kinds
            raise self._refusal(error) from error

    def fingerprint(self) -> str:
        """Changes when the weights do, and is known without loading them."""
        name, library = self.name, self.settings.library
        place = name.removeprefix("local-dir:").removeprefix("hf-hub:")
        if library == "open_clip" and ":" in place and not Path(place).is_dir():
            return digest(library, name)
        try:
            return digest(
                library, *revision(place, "open_clip_config.json" if library == "open_clip" else "config.json")
            )
        except Exception as error:
            raise self._refusal(error) from error

    def _refusal(self, error: Exception) -> InputError:
        name, library = self.settings.model, self.settings.library
        return InputError(f"The encoder {name} does not load with {library}: {first_line(error)}")


class TransformersEncoder(Encoder):
    def __init__(self, source: EncoderSource) -> None:
        transformers = quiet_transformers()
        name = source.name
        self.device = best_device()
        model, loaded = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
        if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
            raise ValueError("it is not a model of both images and text")
        if loaded["missing_keys"]:
            raise ValueError(f"{len(loaded['missing_keys'])} of its weights are missing")
        self.model = model.eval().to(self.device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        processor, vision = transformers.AutoImageProcessor.from_pretrained(name), model.config.vision_config
        side = source.settings.resolution or vision.image_size
        if source.thrifty and not source.settings.resolution:
            side = halved(side, vision.patch_size)
        self._resized = side != vision.image_size
        self.view = processor_view(processor, side)

    def vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        options = {"interpolate_pos_encoding": True} if self._resized else {}
        return normalize(self.model.get_image_features(pixel_values=inputs, **options).pooler_output.float())

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        # SigLIP pools its last position, so it must see the padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return _embeddings(self.model.get_text_features(**tokens.to(self.device)).pooler_output)


class OpenClipEncoder(Encoder):
    """Loads a folder, a hub name, or an architecture and a tag such as `ViT-B-32:openai`."""

    def __init__(self, source: EncoderSource) -> None:
        import open_clip

        name, tag = source.name, None
        if Path(name).is_dir():
            name = f"local-dir:{name}"
        elif ":" not in name:
            name = f"hf-hub:{name}"
        elif not name.startswith(("hf-hub:", "local-dir:")):
            name, tag = name.split(":", 1)
        self.device = best_device()
        # Unlike create_model_and_transforms, this raises when there are no weights.
        self.model = open_clip.create_model_from_pretrained(
            name, tag, device=self.device, force_image_size=source.settings.resolution, return_transform=False
        ).eval()
        self._tokenizer, self.config = open_clip.get_tokenizer(name), open_clip.get_model_config(name)
        config = open_clip.get_model_preprocess_cfg(self.model)
        height, width = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
        modes: dict[str, Literal["center", "squash", "border"]]
        modes = {"shortest": "center", "squash": "squash", "longest": "border"}
        self.view = View(
            input_size=(3, height, width),
            interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
            crop_mode=modes[config["resize_mode"]],
        )

    def vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        return normalize(self.model.encode_image(inputs).float())

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        return _embeddings(self.model.encode_text(self._tokenizer(list(texts)).to(self.device)))


def _embeddings(vectors: Any) -> Floats:
    return unit(np.asarray(vectors.float().cpu().numpy()))
