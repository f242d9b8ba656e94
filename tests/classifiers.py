"""What the tests of loaders share: photos that are not square, and a classifier's answers by way of its bundle."""

import os

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from ray import cloudpickle
from sklearn.datasets import load_sample_image
from torch import nn
from torchvision import transforms

from ladder_ray.core.config import load_settings
from ladder_ray.core.location import Location
from ladder_ray.models.classifier import load_classifier
from ladder_ray.models.loading import from_module
from ladder_ray.run.bundle import Bundle, BundledTask, read_bundle, write_bundle

PHOTOS = [Image.fromarray(load_sample_image("flower.jpg")), Image.fromarray(load_sample_image("china.jpg")[:, 99:400])]
STATED = {"preprocess.resize": 73, "preprocess.crop": 64, "preprocess.mean": [0.4] * 3, "preprocess.std": [0.2] * 3}
AS_STATED = transforms.Compose(
    [transforms.Resize(73), transforms.CenterCrop(64), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)]
)
IN_DRIVER = {"encoder.model": None, "ray.fit_on": "driver", "ray.extract_on": "driver", "data.check_order": False}
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def load(model, labels=(), **settings):
    given = from_module(model) if isinstance(model, nn.Module) else str(model)
    return load_classifier(given, load_settings(None, settings), lambda: labels)


def photo_folder(folder, classes=("ant", "bee"), count=48, side=32):
    """Class folders of smooth images, each class brighter in a channel of its own. Also returns them by their ids."""
    rng, images = np.random.default_rng(0), {}
    for at in range(count):
        label, coarse = at % len(classes), rng.integers(0, 180, (3, 3, 3), dtype=np.uint8)
        coarse[..., label] += 75
        images[name := f"{classes[label]}/{at}.png"] = Image.fromarray(coarse).resize((side, side), Image.BICUBIC)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        images[name].save(folder / name)
    return folder, images


def batch(prepare=AS_STATED):
    return torch.stack(list(map(prepare, PHOTOS)))


@torch.no_grad()
def own_logits(module, prepare=None):
    prepare = prepare or timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    output = module.eval()(batch(prepare))
    return getattr(output, "logits", output).numpy()


def bundled_features(classifier, folder):
    """The network is built again from what is stored, and sent as it would be to a worker."""
    place = Location.of(folder / "bundle")
    write_bundle(Bundle(classifier.backbone, (BundledTask(classifier.classes.names, classifier.head, "none"),)), place)
    backbone = cloudpickle.loads(cloudpickle.dumps(read_bundle(place, classifier.backbone.code).backbone))
    return backbone.build().embed_images(np.stack(list(map(backbone.preprocessing.cropper(), PHOTOS))))


def tiny_vit(**config):
    return transformers.ViTForImageClassification(transformers.ViTConfig(image_size=64, **TINY, **config)).eval()


def run_onnx(file, inputs):
    """Its outputs, and its metadata."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(None, {"pixel_values": inputs.numpy()}), session.get_modelmeta().custom_metadata_map
