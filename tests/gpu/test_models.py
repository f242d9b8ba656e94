"""Each model gives on a GPU what it gives on a CPU. The weights are random."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import Kept
from marked import COUNT, LABELS, bars, blur, confounders_in, dot, grey, planted, skewed, square
from PIL import Image
from reported import FINDINGS, drawn, report, tiny_encoder

from ladder_ray.core.location import Location
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import EncoderSettings, EncoderTrainingSettings, LoraSettings
from ladder_ray.data.reports import Report
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.network_jobs import EditedFiles, Fisher, ImageFiles, Lora
from ladder_ray.models.appearance import AppearanceModel
from ladder_ray.models.backbone import timm_backbone
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.models.network import find_head
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers
from ladder_ray.repairs.backbone.lora import Targets
from ladder_ray.training.recipe import Recipe
from ladder_ray.training.trainer import Pairs, Trainer

PREPROCESSING = Preprocessing((3, 64, 64), "bilinear", (0.5,) * 3, (0.5,) * 3)
MARKED = skewed()


def distance(expected, found):
    """The largest of any row, relative to its length."""
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


@pytest.fixture(scope="module", params=["resnet18", "vit_tiny_patch16_224"])
def backbone(request):
    torch.manual_seed(0)
    options = {"img_size": 64} if "vit" in request.param else {"zero_init_last": False}
    network = timm.create_model(request.param, num_classes=2, **options).eval()
    found = timm_backbone(network, PREPROCESSING)
    return replace(found, architecture=replace(found.architecture, head=find_head(network, PREPROCESSING)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for at, image in enumerate(planted((square, MARKED))):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{at}.png")
    return ImageFiles(Location.of(folder), np.array([f"{at}.png" for at in range(COUNT)], object), PREPROCESSING)


def test_a_classifier_is_exact_and_close_at_16_bits_and_compiled(backbone, on_both):
    pixels = planted()[:32]
    expected, found = on_both(lambda: backbone.build().embed_images(pixels))
    assert distance(expected, found) < 1e-4
    network = backbone.build()
    network.lower_precision()
    assert network.compile(pixels)
    assert 1e-5 < distance(expected, network.embed_images(pixels)) < 1e-2


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_an_encoder_agrees_on_images_and_texts(kind, on_both, tmp_path):
    source = EncoderSource(EncoderSettings(model=str(tiny_encoder(tmp_path, kind)), resolution=64))

    def embedded():
        encoder = source.build()
        return np.vstack([encoder.embed_images(planted()[:16]), encoder.embed_texts(list(FINDINGS))])

    assert distance(*on_both(embedded)) < 1e-4


def test_appearance_agrees(on_both):
    expected, found = on_both(lambda: AppearanceModel(PREPROCESSING).build().embed_images(planted()[:32]))
    assert np.abs(found - expected).max() <= 1  # a thumbnail's bytes may round the other way
    assert np.abs(found - expected).mean() < 1e-2


@pytest.mark.parametrize("mark", [square, bars, dot, grey, blur])
def test_an_edit_gives_the_same_features(backbone, mark, on_both):
    pixels = planted((mark, MARKED))
    edited = Edited(backbone, confounders_in(pixels)[0].edit, "key", add=True)
    assert distance(*on_both(lambda: edited.build().embed_images(pixels[:16]))) < 1e-4


def test_fisher_information_agrees(backbone, files, on_both):
    layers = adaptable_layers(backbone.hooked().network, PREPROCESSING.input_size)
    expected, found = on_both(lambda: Fisher(backbone, layers, files, LABELS, [np.arange(16)])(SingleProcess()))
    assert found == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("edited", [False, True])
def test_lora_learns_a_mark_unless_it_is_edited_in_and_out(backbone, files, edited):
    pixels = planted((square, MARKED))
    if edited:
        edits = {"edits": [confounders_in(pixels)[0].edit], "members": MARKED[None], "unedited": np.zeros(COUNT)}
        files = EditedFiles(**vars(files), **edits, seed=0)
    layers = [Layer(name, None, 1.0) for name in adaptable_layers(backbone.hooked().network, PREPROCESSING.input_size)]
    settings, targets = LoraSettings(epochs=12, batch_size=32, flip=False), Targets(LABELS, LABELS, np.ones(COUNT))
    network = backbone.hooked().network.eval()
    weights = Lora(backbone, layers, files, targets, settings, 0, Kept())(SingleProcess())
    network.load_state_dict(safetensors.torch.load(weights))
    with torch.no_grad():
        answers = [
            network(PREPROCESSING.cpu_inputs(planted((square, np.full(COUNT, on))))).argmax(1) for on in (False, True)
        ]
    following = (answers[1] - answers[0]).float().mean()
    assert abs(following) < 0.2 if edited else following > 0.6


@pytest.mark.parametrize("whole", [False, True])
def test_an_encoder_trains_as_it_does_on_a_cpu(whole, on_both, tmp_path):
    recipe = Recipe.of(EncoderTrainingSettings(layers=1, batch_size=16, epochs=3, chunk_size=6), light=True)
    recipe = replace(recipe, lora=False, layers=None, augment=True) if whole else recipe
    source, rng = EncoderSource(EncoderSettings(model=str(tiny_encoder(tmp_path)))), np.random.default_rng(0)
    shown = rng.random((60, 3)) < 0.4
    images = torch.tensor(np.stack([drawn(one, rng) for one in shown])).permute(0, 3, 1, 2)
    pairs = Pairs([Report.of(report(one, 0)) for one in shown], list(FINDINGS), np.arange(48), np.arange(48, 60))

    def losses():
        trainer = Trainer(source.build(), pairs, images, recipe, 0, SingleProcess())
        before = trainer.backward(pairs.train, 0)
        trainer.fit(Kept(), 1e9)
        return before, trainer.backward(pairs.train, 0)

    expected, found = on_both(losses)
    assert found == pytest.approx(expected, rel=0.03)
    assert found[1] < found[0]
