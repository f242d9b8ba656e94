import json
import re

import huggingface_hub
import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import EncoderSource

SIGLIP = EncoderSettings().model
TEXTS = ["a photo of a pagoda", "a photo of a flower"]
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
    view = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}
    config = {"model_cfg": open_clip.get_model_config("ViT-B-16-SigLIP"), "preprocess_cfg": view}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    transformers.AutoTokenizer.from_pretrained(SIGLIP).save_pretrained(folder)
    return EncoderSettings(model=str(folder), library="open_clip")


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]


@pytest.fixture(scope="module")
def reference(photos):
    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=TEXTS, images=photos, padding="max_length", return_tensors="pt"
    )
    with torch.inference_mode():
        output = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    return np.vstack([output.image_embeds, output.text_embeds])


def embed(source, photos):
    encoder = source.build()
    pixels = np.stack([encoder.view.cropper()(photo) for photo in photos])
    return np.vstack([encoder.embed_images(pixels), encoder.embed_texts(TEXTS)])


@pytest.mark.parametrize("library", ["transformers", "open_clip"])
def test_either_library_gives_the_models_own_embeddings(library, photos, reference, tmp_path):
    settings = as_open_clip(tmp_path) if library == "open_clip" else EncoderSettings()
    assert (embed(EncoderSource(settings), photos) * reference).sum(axis=1).min() > 0.999


def test_at_half_resolution_it_still_tells_what_a_photo_shows(photos):
    embeddings = embed(EncoderSource(EncoderSettings(), thrifty=True), photos)
    assert (embeddings[:2] @ embeddings[2:].T).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("library", ["transformers", "open_clip"])
def test_an_encoder_without_weights_is_refused_not_left_random(library, tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config("ViT-S-32")}))
    with pytest.raises(InputError, match=f"does not load with {library}"):
        EncoderSource(EncoderSettings(model=str(tmp_path), library=library)).build()
