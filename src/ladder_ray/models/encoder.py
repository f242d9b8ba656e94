"""The image-text encoder, through transformers or open_clip."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
import numpy as np
import torch
from torch.nn.functional import normalize

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.digest import digest
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models import hub
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.processors import halved, is_naflex, naflex_inputs, own_side, processor_preprocessing
from ladder_ray.models.running import ImageModel, best_device

_OPEN_CLIP_CONFIG = "open_clip_config.json"
_TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.tiktoken"]
_SIGLIP_1_TOKENS = 32_000


class Encoder(ImageModel, TextEmbedder): ...


@dataclass(frozen=True)
class EncoderSource:
    """Which encoder to load, in a form that can be sent to a worker."""

    settings: EncoderSettings
    light: bool = False  # at light effort: halve the resolution, unless the user set one
    name: str = field(init=False)  # with its commit, so that a worker loads the weights that the fingerprint names

    def __post_init__(self) -> None:
        name = str(self.settings.model).removeprefix("local-dir:").removeprefix("hf-hub:")
        with self._load_errors():
            object.__setattr__(self, "name", name if _is_tagged(name) else hub.pinned(name, self._config))

    @property
    def _config(self) -> str:
        return _OPEN_CLIP_CONFIG if self.settings.library == "open_clip" else hub.CONFIG

    def build(self) -> Encoder:
        with self._load_errors():
            return (OpenClipEncoder if self.settings.library == "open_clip" else TransformersEncoder)(self)

    def fingerprint(self) -> str:
        """Changes when the weights do, and is known without loading them."""
        name, library = self.name, self.settings.library
        if library == "open_clip" and _is_tagged(name):
            return digest(library, name)
        with self._load_errors():
            lowered = ["lower case"] if library == "transformers" and _needs_lower_case(name) else []
            return digest(library, *hub.revision(name, self._config), *lowered)

    def _load_errors(self) -> AbstractContextManager[None]:
        return hub.load_errors(f"The encoder {self.settings.model} does not load with {self.settings.library}")


class TransformersEncoder(Encoder):
    def __init__(self, source: EncoderSource) -> None:
        transformers = hub.quiet_transformers()
        name = source.name
        self.device = best_device()
        model, loaded = hub.from_pretrained(transformers.AutoModel, name, dtype=torch.float32, output_loading_info=True)
        if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
            raise ValueError("it is not a model of both images and text")
        if loaded["missing_keys"]:
            raise ValueError(f"{len(loaded['missing_keys'])} of its weights are missing")
        self.model = model.eval().to(self.device)
        self._tokenizer = hub.from_pretrained(transformers.AutoTokenizer, name)
        self._lowers = _needs_lower_case(name)
        processor, vision = hub.from_pretrained(transformers.AutoImageProcessor, name), model.config.vision_config
        self._patch = vision.patch_size if is_naflex(processor) else None
        own = own_side(processor) if self._patch else vision.image_size
        side = source.settings.resolution or own
        if source.light and not source.settings.resolution:
            side = halved(side, vision.patch_size)
        self._resized = side != own
        self.preprocessing = processor_preprocessing(processor, side)

    def vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._patch:
            return normalize(self.model.get_image_features(*naflex_inputs(inputs, self._patch)).pooler_output.float())
        options = {"interpolate_pos_encoding": True} if self._resized else {}
        return normalize(self.model.get_image_features(pixel_values=inputs, **options).pooler_output.float())

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        # SigLIP pools its last position, so it must see the padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        texts = [text.lower() if self._lowers else text for text in texts]
        tokens = self._tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        return _embeddings(self.model.get_text_features(**tokens.to(self.device)).pooler_output)


class OpenClipEncoder(Encoder):
    """Loads a folder, a hub name, or an architecture and a tag such as `ViT-B-32:openai`."""

    def __init__(self, source: EncoderSource) -> None:
        import open_clip

        # open_clip passes no trust_remote_code to transformers. With no time to answer, that refuses and does not ask.
        hub.quiet_transformers().dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
        is_tagged = _is_tagged(source.name)
        name, tag = source.name.split(":", 1) if is_tagged else (f"local-dir:{_open_clip_folder(source.name)}", None)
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
        self.preprocessing = Preprocessing(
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


def _is_tagged(name: str) -> bool:
    """Whether it is one of open_clip's own, such as `ViT-B-32:openai`."""
    return ":" in name and not Path(name).is_dir()


def _needs_lower_case(name: str) -> bool:
    """SigLIP 2 learnt from lower case, yet its tokenizer keeps capitals. Only its vocabulary tells it from SigLIP."""
    config = json.loads(hub.model_file(name, hub.CONFIG).read_bytes())
    kind, tokens = config.get("model_type"), config.get("text_config", {}).get("vocab_size", 0)
    return bool(kind == "siglip2" or (kind == "siglip" and tokens > _SIGLIP_1_TOKENS))


def _open_clip_folder(name: str) -> str:
    """open_clip takes no revision, so it is given a folder of that commit's files."""
    place, commit = hub.resolved(name, _OPEN_CLIP_CONFIG)
    if commit is None:
        return place
    safe = "open_clip_model.safetensors"
    weights = safe if hub.has_file(name, safe) else "open_clip_pytorch_model.bin"
    return str(huggingface_hub.snapshot_download(place, revision=commit, allow_patterns=[*_TOKENIZER_FILES, weights]))


def _embeddings(vectors: Any) -> Floats:
    return unit(np.asarray(vectors.float().cpu().numpy()))
