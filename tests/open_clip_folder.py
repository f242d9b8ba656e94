"""The default encoder as open_clip would keep it."""

import json
import re

import huggingface_hub
import open_clip
import safetensors.torch
import torch
import transformers

from ladder_ray.core.settings import EncoderSettings

SIGLIP = EncoderSettings().model
RENAMES = {
    r"vision_model.embeddings.patch_embedding": "visual.trunk.patch_embed.proj",
    r"vision_model.embeddings.position_embedding.weight": "visual.trunk.pos_embed",
    r"vision_model.encoder.layers.(\d+).layer_norm": r"visual.trunk.blocks.\1.norm",
    r"vision_model.encoder.layers.(\d+).self_attn.out_proj": r"visual.trunk.blocks.\1.attn.proj",
    r"vision_model.encoder.layers.(\d+).self_attn.q_proj": r"visual.trunk.blocks.\1.attn.qkv",
    r"vision_model.encoder.layers": "visual.trunk.blocks",
    r"vision_model.post_layernorm": "visual.trunk.norm",
    r"vision_model.head.probe": "visual.trunk.attn_pool.latent",
    r"vision_model.head.attention.out_proj": "visual.trunk.attn_pool.proj",
    r"vision_model.head.layernorm": "visual.trunk.attn_pool.norm",
    r"vision_model.head.mlp": "visual.trunk.attn_pool.mlp",
    r"text_model.embeddings.token_embedding": "text.token_embedding",
    r"text_model.embeddings.position_embedding.weight": "text.positional_embedding",
    r"text_model.encoder.layers.(\d+).layer_norm": r"text.transformer.resblocks.\1.ln_",
    r"text_model.encoder.layers.(\d+).self_attn.q_proj.": r"text.transformer.resblocks.\1.attn.in_proj_",
    r"text_model.encoder.layers.(\d+).self_attn": r"text.transformer.resblocks.\1.attn",
    r"text_model.encoder.layers.(\d+).mlp.fc1": r"text.transformer.resblocks.\1.mlp.c_fc",
    r"text_model.encoder.layers.(\d+).mlp.fc2": r"text.transformer.resblocks.\1.mlp.c_proj",
    r"text_model.final_layer_norm": "text.ln_final",
    r"text_model.head": "text.text_projection",
}


def as_open_clip(folder):
    """The default encoder's own weights, in the layout of open_clip's ViT-B-16-SigLIP."""
    source, weights = safetensors.torch.load_file(huggingface_hub.hf_hub_download(SIGLIP, "model.safetensors")), {}
    for key, value in source.items():
        if ".q_proj" in key:
            value = torch.cat([source[key.replace("q_proj", f"{part}_proj")] for part in "qkv"])
        if "head.attention.in_proj_" in key:
            kind = key.rpartition("_")[2]
            weights[f"visual.trunk.attn_pool.q.{kind}"] = value[:768].clone()
            weights[f"visual.trunk.attn_pool.kv.{kind}"] = value[768:].clone()
        elif not re.search(r"\.[kv]_proj", key):
            name = next((re.sub(old, new, key) for old, new in RENAMES.items() if re.match(old, key)), key)
            weights[name] = value[None] if name.endswith("pos_embed") else value.squeeze() if "logit" in name else value
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    preprocessing = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}
    config = {"model_cfg": open_clip.get_model_config("ViT-B-16-SigLIP"), "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    transformers.AutoTokenizer.from_pretrained(SIGLIP).save_pretrained(folder)
    return EncoderSettings(model=str(folder), library="open_clip")
