"""An ONNX file against the network and heads that it was made from, on photos that the exporter never saw."""

import json

import numpy as np
import pytest
import scipy
import timm
import torch
from classifiers import STATED, batch, bundled_features, load, run_onnx, tiny_vit
from torch import nn

from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.models.onnx import write_onnx

pytestmark = pytest.mark.slow


def squashed():
    return nn.Sequential(nn.Conv2d(3, 4, 9, 8), nn.Flatten(), nn.Linear(196, 2), nn.Tanh())


@pytest.mark.parametrize("build", [lambda: timm.create_model("test_resnet", num_classes=2), tiny_vit, squashed])
def test_it_gives_the_models_probabilities_and_its_answers_at_the_threshold(tmp_path, build):
    module, photos = build().eval(), torch.cat([batch(), batch().flip(3), -batch()[:1]])
    output = module(photos)
    own = getattr(output, "logits", output).softmax(1).detach().numpy()
    threshold = float(np.sort(own[:, 1])[1:3].mean())
    classifier = load(module, **STATED, **{"model.threshold": threshold})
    write_onnx(classifier.backbone, [classifier.head], ("ant", "bee"), file := tmp_path / "model.onnx")
    (logits, probabilities), metadata = run_onnx(file, photos)
    np.testing.assert_allclose(probabilities, own, atol=1e-5)
    assert logits.argmax(1).tolist() == (own[:, 1] > threshold).tolist()
    assert run_onnx(file, photos[:1])[0][0].shape == (1, 2)
    assert (json.loads(metadata["classes"]), json.loads(metadata["threshold"])) == (["ant", "bee"], threshold)
    preprocessing = json.loads(metadata["preprocessing"])
    assert (preprocessing["resize"], preprocessing["input_size"], preprocessing["mean"]) == (
        [73],
        [3, 64, 64],
        [0.4] * 3,
    )
    assert b"site-packages" not in file.read_bytes()


def test_an_ensemble_sends_each_image_to_its_own_head(tmp_path):
    classifier, rng = load(squashed(), **STATED), np.random.default_rng(0)
    x = bundled_features(classifier, tmp_path)
    weight, bias = np.float32(rng.normal(size=(2, 2, x.shape[1]))), np.float32(rng.normal(size=(2, 2)))
    nearest = Heads(weight, bias, x, -(x * x).sum(1) / 2)  # each photo is nearest to itself
    write_onnx(classifier.backbone, [nearest], ("ant", "bee"), file := tmp_path / "model.onnx")
    expected = scipy.special.softmax(np.einsum("ncf,nf->nc", weight, x) + bias, 1)
    np.testing.assert_allclose(run_onnx(file, batch())[0][1], expected, atol=1e-4)


def test_experts_are_blended_as_the_bundle_blends_them(tmp_path):
    classifier, rng = load(squashed(), **STATED), np.random.default_rng(0)
    x = bundled_features(classifier, tmp_path)
    shapes = ((3, 2, x.shape[1]), (3, 2), (3, x.shape[1]), 3)
    heads = Heads(*(np.float32(rng.normal(size=shape) / np.linalg.norm(x[0])) for shape in shapes), soft=True)
    write_onnx(classifier.backbone, [heads], ("ant", "bee"), file := tmp_path / "model.onnx")
    np.testing.assert_allclose(run_onnx(file, batch())[0][1], heads.answers(x)[1], atol=1e-5)


class Branching(nn.Linear):
    def forward(self, features):
        return super().forward(features) * float(features.detach().numpy().max() > 0)


def test_a_network_that_cannot_be_traced_is_refused(tmp_path):
    classifier = load(nn.Sequential(nn.Flatten(), Branching(3 * 64 * 64, 2)), **STATED)
    with pytest.raises(InputError, match="cannot be written as ONNX"):
        write_onnx(classifier.backbone, [classifier.head], ("ant", "bee"), tmp_path / "model.onnx")
