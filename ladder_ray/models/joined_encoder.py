"""A new encoder, of a timm image tower and a transformers text tower. It is an open_clip model, as BiomedCLIP is."""

from dataclasses import dataclass

import timm
import torch

from ladder_ray.core.digest import digest
from ladder_ray.models import hub
from ladder_ray.models.encoder import Encoder, OpenClipEncoder, quiet_open_clip
from ladder_ray.models.loading import load_timm
from ladder_ray.models.mammograms import BreastPreprocessing

_EMBEDDING, _MOST_TOKENS = 512, 256  # as in Mammo-CLIP


@dataclass(frozen=True)
class JoinedSource:
    """Which towers to join, in a form that can be sent to a worker. The projections are drawn from the seed."""

    image_model: str
    text_model: str
    resolution: tuple[int, ...]
    crop_to_breast: bool
    seed: int

    def fingerprint(self) -> str:
        with hub.load_errors(f"The text tower {self.text_model} does not load"):
            text = hub.revision(self.text_model)
        image = load_timm(self.image_model, None, pretrained=True).module.state_dict()
        return digest(text, [one.numpy() for one in image.values()])

    def build(self) -> Encoder:
        loaded, open_clip = load_timm(self.image_model, None, pretrained=True), quiet_open_clip()
        assert loaded.preprocessing, "timm always says"
        own, trunk = loaded.preprocessing, loaded.module
        sides = (self.resolution * 2)[:2] or own.input_size[1:]
        with hub.load_errors(f"{self.image_model} and {self.text_model} cannot be joined"), torch.random.fork_rng():
            torch.manual_seed(self.seed)
            text = hub.from_pretrained(hub.quiet_transformers().AutoConfig, self.text_model)
            if text.model_type not in (known := open_clip.hf_configs.arch_dict):
                raise ValueError(f"open_clip takes a text tower of the kinds {', '.join(known)}, not {text.model_type}")
            tokens = min(_MOST_TOKENS, getattr(text, "max_position_embeddings", _MOST_TOKENS))
            arguments = {**loaded.architecture.arguments}
            arguments |= {"img_size": sides} if trunk.pretrained_cfg.get("fixed_input_size") else {}
            architecture = {
                "embed_dim": _EMBEDDING,
                "vision_cfg": {
                    "timm_model_name": loaded.architecture.name,
                    "timm_model_kwargs": arguments,
                    "timm_pool": "",
                    "timm_proj": "linear",
                    "image_size": sides,
                },
                "text_cfg": {
                    "hf_model_name": self.text_model,
                    "hf_tokenizer_name": self.text_model,
                    "hf_proj_type": "linear",
                    "hf_pooler_type": "mean_pooler",
                    "context_length": tokens,
                },
            }
            model = open_clip.CustomTextCLIP(**architecture)
            _load_trunk(model.visual.trunk, trunk)
            tokenizer = open_clip.tokenizer.HFTokenizer(self.text_model, context_length=tokens)
        # The whole image is kept, since a finding may lie at its edge.
        preprocessing = {"mean": own.mean, "std": own.std, "interpolation": "bicubic", "resize_mode": "squash"}
        open_clip.set_model_preprocess_cfg(model, {**preprocessing, "size": sides})
        encoder = OpenClipEncoder(model, tokenizer, architecture)
        if self.crop_to_breast:
            encoder.preprocessing = BreastPreprocessing(**vars(encoder.preprocessing))
        return encoder


def _load_trunk(trunk: torch.nn.Module, pretrained: torch.nn.Module) -> None:
    """The pretrained network loses its head, and a transformer is first brought to the trunk's size."""
    if hasattr(pretrained, "set_input_size") and isinstance(
        patches := getattr(trunk, "patch_embed", None), timm.layers.PatchEmbed
    ):
        pretrained.set_input_size(img_size=patches.img_size)  # type: ignore[operator]
    weights = pretrained.state_dict()
    trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})
