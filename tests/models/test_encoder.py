import json

import numpy as np
import open_clip
import pytest
import torch
import transformers
from open_clip_folder import SIGLIP, as_open_clip
from PIL import Image
from sklearn.datasets import load_sample_image

from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import EncoderSource

TEXTS = ["a photo of a pagoda", "a photo of a flower"]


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
