"""The image-text encoder, through transformers or open_clip."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import normalize

from ladder_ray.core.arrays import Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.scorers import Layout
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models import hub
from ladder_ray.models.mammograms import BreastPreprocessing
from ladder_ray.models.packing import pack_weights, tune_siglip
from ladder_ray.models.positions import keep_registers
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.processors import (
    halved,
    is_naflex,
    naflex_inputs,
    own_side,
    processor_at,
    processor_preprocessing,
)
from ladder_ray.models.running import ImageModel, best_device
from ladder_ray.models.stored import folder_of

OPEN_CLIP_CONFIG, _OPEN_CLIP_WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
_TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.tiktoken"]
_SIGLIP_1_TOKENS = 32_000


class Encoder(ImageModel, TextEmbedder):
    model: Any

    @property
    @abstractmethod
    def towers(self) -> tuple[nn.Module, nn.Module]:
        """The image tower and the text tower."""

    @abstractmethod
    def text_vectors(self, texts: Sequence[str], *, trim: bool = False) -> torch.Tensor:
        """n texts -> (n, embedding), each of length 1

        `trim` drops any padding that the model ignores. Training must not, since it caches each text's hidden states.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write it in its library's own layout, at the resolution that it now has."""

    def lower_precision(self) -> None:
        """On a CPU this rounds and packs the weights for good, or each batch would do so again."""
        super().lower_precision()
        if self._in_bfloat16:
            for layer in (one for one in self.model.modules() if type(one) is nn.Linear):
                layer.bfloat16()
        pack_weights(self.model, channels_last=False)
        if self.device.type == "cpu":
            tune_siglip(self.model)

    def _restore_precision(self) -> None:
        super()._restore_precision()
        self.model.float()

    @property
    def _in_bfloat16(self) -> bool:
        return self._half and self.device.type == "cpu"

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        with torch.autocast("cpu", enabled=self._in_bfloat16):
            return np.asarray(self.text_vectors(texts, trim=True).cpu().numpy())


@dataclass(frozen=True)
class EncoderSource:
    """Which encoder to load, in a form that can be sent to a worker."""

    settings: EncoderSettings
    light: bool = False  # at light effort: halve the resolution, unless the user set one
    crop_to_breast: bool = False
    layout: Layout = "window"
    name: str = field(init=False)  # with its commit, so that a worker loads the weights that the fingerprint names

    def __post_init__(self) -> None:
        name = str(self.settings.model).removeprefix("local-dir:").removeprefix("hf-hub:")
        with self._load_errors():
            object.__setattr__(self, "name", name if _is_tagged(name) else hub.pinned(name, self._config))

    @property
    def _config(self) -> str:
        return OPEN_CLIP_CONFIG if self.settings.library == "open_clip" else hub.CONFIG

    def build(self) -> Encoder:
        with self._load_errors():
            encoder = OpenClipEncoder.load(self) if self.settings.library == "open_clip" else TransformersEncoder(self)
        if self.crop_to_breast:
            encoder.preprocessing = BreastPreprocessing(**vars(encoder.preprocessing))
        return encoder

    def fingerprint(self) -> str:
        """Changes when the weights do, and is known without loading them."""
        name, library = self.name, self.settings.library
        with self._load_errors():
            if library == "open_clip" and _is_tagged(name):
                return digest(library, name, *(["QuickGELU"] if _lacks_quick_gelu(name) else []))
            return self._fingerprint(hub.revision(name, self._config))

    def has_fingerprint(self, stored: str) -> bool:
        """Whether a run of this release or of an earlier one would have stored that for it."""
        if stored == self.fingerprint():
            return True
        return Path(self.name).is_dir() and stored == self._fingerprint(hub.revision_by_times(self.name))

    def _fingerprint(self, revision: tuple[object, ...]) -> str:
        library = self.settings.library
        lowered = ["lower case"] if library == "transformers" and _needs_lower_case(self.name) else []
        return digest(library, *revision, *lowered)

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
        if not self._patch:
            keep_registers(model.vision_model, side, source.layout)
        self._resized, self._processor = side != own, processor
        self.preprocessing = processor_preprocessing(processor, side)

    def vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._patch:
            return normalize(self.model.get_image_features(*naflex_inputs(inputs, self._patch)).pooler_output.float())
        options = {"interpolate_pos_encoding": True} if self._resized else {}
        return normalize(self.model.get_image_features(pixel_values=inputs, **options).pooler_output.float())

    @property
    def towers(self) -> tuple[nn.Module, nn.Module]:
        return self.model.vision_model, self.model.text_model

    def text_vectors(self, texts: Sequence[str], *, trim: bool = False) -> torch.Tensor:
        # SigLIP pools its last position, so it must see the padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        texts = [text.lower() if self._lowers else text for text in texts]
        tokens = self._tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        if trim and self.model.config.model_type == "clip":  # it reads up to a text's end, which may be the first pad
            length = int(tokens["attention_mask"].any(0).cumsum(0).argmax()) + 2
        inputs = {name: values[:, :length].to(self.device) for name, values in tokens.items()}
        return normalize(self.model.get_text_features(**inputs).pooler_output.float())

    def save(self, folder: Path) -> None:
        side, weights, config = self.preprocessing.input_size[1], self.model.state_dict(), self.model.config
        if self._resized and not self._patch:
            embeddings, vision = self.model.vision_model.embeddings, config.vision_config
            classes = len(embeddings.position_embedding.weight) - (vision.image_size // vision.patch_size) ** 2
            tokens = torch.empty(1, (side // vision.patch_size) ** 2 + classes, vision.hidden_size)
            positions = embeddings.interpolate_pos_encoding(tokens, side, side)[0].detach().contiguous()
            weights["vision_model.embeddings.position_embedding.weight"], vision.image_size = positions, side
        self.model.save_pretrained(folder, state_dict=weights)
        self._tokenizer.save_pretrained(folder)
        processor_at(self._processor, side).save_pretrained(folder)


class OpenClipEncoder(Encoder):
    @classmethod
    def load(cls, source: EncoderSource) -> Self:
        """From a folder, a hub name, or an architecture and a tag such as `ViT-B-32:openai`."""
        open_clip, is_tagged, side = quiet_open_clip(), _is_tagged(source.name), source.settings.resolution
        name, tag = source.name.split(":", 1) if is_tagged else (f"local-dir:{_open_clip_folder(source.name)}", None)
        quick_gelu = is_tagged and _lacks_quick_gelu(source.name)
        # Unlike create_model_and_transforms, this raises when there are no weights.
        model = open_clip.create_model_from_pretrained(
            name, tag, force_quick_gelu=quick_gelu, force_image_size=side, return_transform=False
        )
        config = open_clip.get_model_config(name) | ({"quick_gelu": True} if quick_gelu else {})
        return cls(model, open_clip.get_tokenizer(name), config)

    def __init__(self, model: Any, tokenizer: Any, architecture: dict[str, Any]) -> None:
        open_clip, self.device = quiet_open_clip(), best_device()
        self.model, self._tokenizer, self.config = model.eval().to(self.device), tokenizer, architecture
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

    @property
    def towers(self) -> tuple[nn.Module, nn.Module]:
        return self.model.visual, self.model.text if hasattr(self.model, "text") else self.model.transformer

    def text_vectors(self, texts: Sequence[str], *, trim: bool = False) -> torch.Tensor:
        return normalize(self.model.encode_text(self._tokenizer(list(texts)).to(self.device)).float())

    def save(self, folder: Path) -> None:
        preprocessing, sides = quiet_open_clip().get_model_preprocess_cfg(self.model), self.preprocessing.input_size[1:]
        vision = {**self.config["vision_cfg"], "image_size": sides[0] if len(set(sides)) == 1 else sides}
        kept = {name: preprocessing[name] for name in ("mean", "std", "interpolation", "resize_mode")}
        config = {"model_cfg": {**self.config, "vision_cfg": vision}, "preprocess_cfg": kept}
        (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(config, indent=2))
        weights = {name: one.cpu().contiguous().clone() for name, one in self.model.state_dict().items()}
        safetensors.torch.save_file(weights, folder / _OPEN_CLIP_WEIGHTS)
        if hasattr(self._tokenizer, "save_pretrained"):  # CLIP's own vocabulary comes with open_clip
            self._tokenizer.save_pretrained(folder)


def quiet_open_clip() -> Any:
    import open_clip

    # open_clip passes no trust_remote_code to transformers. With no time to answer, that refuses and does not ask.
    hub.quiet_transformers().dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    return open_clip


def _is_tagged(name: str) -> bool:
    """Whether it is one of open_clip's own, such as `ViT-B-32:openai`."""
    return ":" in name and not folder_of(name)


def _lacks_quick_gelu(name: str) -> bool:
    """Whether a tag's weights were trained with QuickGELU and the architecture has GELU. open_clip only warns."""
    open_clip, (architecture, tag) = quiet_open_clip(), name.replace("/", "-").split(":", 1)
    trained_with = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
    return bool(trained_with and not open_clip.get_model_config(architecture).get("quick_gelu"))


def _needs_lower_case(name: str) -> bool:
    """SigLIP 2 learnt from lower case, yet its tokenizer keeps capitals. Only its vocabulary tells it from SigLIP."""
    config = json.loads(hub.model_file(name, hub.CONFIG).read_bytes())
    kind, tokens = config.get("model_type"), config.get("text_config", {}).get("vocab_size", 0)
    return bool(kind == "siglip2" or (kind == "siglip" and tokens > _SIGLIP_1_TOKENS))


def _open_clip_folder(name: str) -> str:
    """open_clip takes no revision, so it is given a folder of that commit's files."""
    place, commit = hub.resolved(name, OPEN_CLIP_CONFIG)
    if commit is None:
        return place
    weights = _OPEN_CLIP_WEIGHTS if hub.has_file(name, _OPEN_CLIP_WEIGHTS) else "open_clip_pytorch_model.bin"
    return str(huggingface_hub.snapshot_download(place, revision=commit, allow_patterns=[*_TOKENIZER_FILES, weights]))
