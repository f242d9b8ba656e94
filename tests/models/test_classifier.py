import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from ladder_ray.core.errors import InputError
from ladder_ray.models.classifier import load_classifier


def own_logits(module, image):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    with torch.inference_mode():
        return module.eval()(transform(image)[None]).numpy()


def our_logits(classifier, image):
    pixels = classifier.backbone.view.cropper()(image)[None]
    return classifier.head.logits(classifier.backbone.build().embed_images(pixels))


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("flower.jpg"))


def test_a_hub_model_answers_as_timm_does_and_knows_its_classes(photo):
    classifier = load_classifier("timm/resnet18.a1_in1k")
    expected = own_logits(timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True), photo)
    np.testing.assert_allclose(our_logits(classifier, photo), expected, atol=1e-3)
    assert classifier.classes[classifier.aliases["n01443537"]] == "goldfish"
    assert len(set(classifier.classes)) == 1000


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext", "mobilenetv3_small_050", "regnetx_002"])
def test_a_folder_of_any_family_answers_as_timm_does(tmp_path, photo, architecture):
    module = timm.create_model(architecture, num_classes=3)
    timm.models._hub.save_for_hf(module, tmp_path, {"label_names": ["a", "b", "c"]}, safe_serialization=True)
    classifier = load_classifier(tmp_path)
    assert classifier.classes == ("a", "b", "c")
    np.testing.assert_allclose(our_logits(classifier, photo), own_logits(module, photo), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"architecture": "resnet18"}, "does not load"), ({"label_names": ["a", "a"]}, "2 different names")],
)
def test_a_folder_that_does_not_fit_together_is_refused(case, tmp_path, change, message):
    config = shutil.copytree(case / "model", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_classifier(config.parent)


def test_a_folder_without_weights_is_refused_not_left_random(case, tmp_path):
    shutil.copy(case / "model/config.json", tmp_path)
    with pytest.raises(InputError, match="does not load"):
        load_classifier(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        load_classifier(tmp_path / "absent")
