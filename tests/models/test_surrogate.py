import numpy as np
import pytest
import torch
import transformers
from classifiers import PHOTOS, tiny_vit
from PIL import Image
from sklearn.datasets import load_sample_image

from ladder_ray.core.errors import InputError
from ladder_ray.models.surrogate import load_surrogate

DINO = "facebook/dinov2-small"


def features(surrogate, image):
    return surrogate.build().embed_images(surrogate.preprocessing.cropper()(image)[None])[0]


@pytest.mark.slow
def test_a_transformers_surrogate_gives_the_models_own_features():
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    inputs = transformers.AutoImageProcessor.from_pretrained(DINO)(photo, return_tensors="pt")
    with torch.inference_mode():
        own = transformers.AutoModel.from_pretrained(DINO)(**inputs).pooler_output[0].numpy()
    assert np.corrcoef(features(load_surrogate(DINO, None, None), photo), own)[0, 1] > 0.995


@pytest.mark.parametrize(("resolution", "light", "side"), [(None, 96, 98), (None, 384, 112), (140, 96, 140)])
@pytest.mark.slow
def test_on_a_cpu_it_sees_about_what_the_classifier_does(resolution, light, side):
    assert load_surrogate(DINO, resolution, light).preprocessing.input_size == (3, side, side)


def test_a_vit_without_a_pooler_gives_its_first_token_not_a_random_layer(tmp_path):
    config = transformers.ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    surrogate, image = load_surrogate(str(tmp_path), 64, None), Image.new("RGB", (9, 9), "red")
    np.testing.assert_array_equal(features(surrogate, image), features(surrogate, image))


@pytest.mark.slow
def test_a_timm_folder_serves_and_anything_else_is_refused(case):
    assert features(load_surrogate(str(case / "model"), None, 96), Image.new("RGB", (9, 9))).shape == (512,)
    with pytest.raises(InputError, match=r"surrogate .*images does not load"):
        load_surrogate(str(case / "images"), None, 96)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BitImageProcessor", {"size": {"shortest_edge": 256}, "crop_size": 224}),  # DINOv2's
        ("DeiTImageProcessor", {}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 384}}),
        ("ViTImageProcessor", {}),
    ],
)
def test_it_sees_the_part_of_the_image_that_its_processor_keeps(tmp_path, kind, options):
    tiny_vit().save_pretrained(tmp_path)
    (processor := getattr(transformers, kind)(**options)).save_pretrained(tmp_path)
    own = processor(PHOTOS[0], do_rescale=False, do_normalize=False).pixel_values[0]
    seen = load_surrogate(str(tmp_path), None, None).preprocessing.cropper()(PHOTOS[0])
    # timm and transformers round the crop's edge differently, by up to a pixel.
    assert min(np.abs(np.roll(seen, step, 2) - np.asarray(own, float)).mean() for step in (-1, 0, 1)) < 1
