from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Kept
from PIL import Image
from reported import FINDINGS, drawn, report, tiny_encoder

from ladder_ray.core.location import Location
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import EncoderSettings, EncoderTrainingSettings, RaySettings
from ladder_ray.data.reports import Report
from ladder_ray.engine.train import fit_network
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.models.mammograms import crop_to_breast
from ladder_ray.training.augmentation import augmented, swapped
from ladder_ray.training.recipe import Recipe
from ladder_ray.training.trainer import Pairs, Trainer

LORA = Recipe.of(EncoderTrainingSettings(layers=1, batch_size=16, epochs=3), light=True)
RECIPES = {"cached": LORA, "two views": replace(LORA, lora=False, layers=None, augment=True)}
BATCH = np.array([0, 2, 4, 6, 8, 10, 12, 14, 16, 3, 5, 7, 9, 18, 20, 22])  # the workers' shares are uneven


@pytest.fixture(scope="module", params=["Siglip", "CLIP"])
def make(request, tmp_path_factory):
    source = EncoderSource(EncoderSettings(model=str(tiny_encoder(tmp_path_factory.mktemp("tiny"), request.param))))
    rng = np.random.default_rng(0)
    shown = rng.random((60, 3)) < 0.4
    images = torch.tensor(np.stack([drawn(one, rng) for one in shown])).permute(0, 3, 1, 2)
    pairs = Pairs([Report.of(report(one, 0)) for one in shown], list(FINDINGS), np.arange(48), np.arange(48, 60))

    def trainer(recipe, process_group=None):
        return Trainer(source.build(), pairs, images, recipe, 0, process_group or SingleProcess())

    return trainer


def gradient(trainer):
    loss = trainer.backward(BATCH, 0)
    return loss, torch.cat([one.grad.reshape(-1) for one in trainer.adapted.trained])


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-5)
    assert (found[1] - expected[1]).norm() < 1e-4 * expected[1].norm()


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_chunks_give_the_gradient_of_one_pass(make, recipe):
    assert_same(gradient(make(replace(recipe, chunk_size=3))), gradient(make(recipe)))


def test_the_gradient_is_that_of_the_loss(make):
    trainer = make(replace(LORA, chunk_size=5))
    (_, slope), weights = gradient(trainer), trainer.adapted.weights()
    losses = []
    for sign in (1, -1):
        trainer.adapted.take(weights + sign * 1e-3 * slope / slope.norm())
        losses.append(trainer.backward(BATCH, 0))
    assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(slope.norm().item(), rel=0.02)


@pytest.mark.parametrize("make", ["Siglip"], indirect=True)
def test_two_workers_give_the_loss_and_the_gradient_of_one(cluster, make, tmp_path):
    recipes, batch = [replace(one, chunk_size=5) for one in RECIPES.values()], BATCH

    def job(process_group):
        trainers = [make(recipe, process_group) for recipe in recipes]
        found = [
            (one.backward(batch, 0), torch.cat([p.grad.reshape(-1) for p in one.adapted.trained])) for one in trainers
        ]
        return process_group.size, [(loss, slope.numpy()) for loss, slope in found]

    size, found = fit_network(cluster, job, RaySettings(), Location.of(tmp_path))
    assert size == 2
    for (loss, slope), recipe in zip(found, RECIPES.values(), strict=True):
        assert_same((loss, torch.tensor(slope)), gradient(make(recipe)))


def test_the_cache_changes_nothing_but_the_work(make):
    results, passes = [], []
    for budget in (0, 1e9):
        trainer = make(LORA)
        trainer.adapted.towers[0].blocks[0].register_forward_hook(
            lambda _, __, out, at=budget: passes.append((at, len(out)))
        )
        results.append(trainer.fit(Kept(), budget))
    assert results[0].after == pytest.approx(results[1].after, abs=1e-3)
    assert sum(count for budget, count in passes if budget) == 60
    assert sum(count for budget, count in passes if not budget) > 3 * 48


def test_adapted_towers_start_as_the_library_has_them(make):
    trainer = make(LORA)
    whole = make(replace(LORA, layers=None, epochs=1))
    assert trainer.fit(Kept(), 1e9).before == pytest.approx(whole.fit(Kept(), 1e9).before, abs=1e-5)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_resumed_training_ends_with_the_same_best_weights(make, recipe, monkeypatch):
    monkeypatch.setattr("ladder_ray.models.descent._CHECKPOINT_SECONDS", -1)
    whole, checkpoints = make(recipe).fit(Kept(), 1e9), Kept(fail_at=5)
    with pytest.raises(KeyboardInterrupt):
        make(recipe).fit(checkpoints, 1e9)
    resumed = make(recipe).fit(checkpoints, 1e9)
    assert checkpoints.steps == list(range(1, 10))
    assert (resumed.weights == whole.weights).all()
    assert (resumed.epoch, resumed.before.tolist()) == (whole.epoch, whole.before.tolist())


def test_the_best_epoch_is_kept_and_not_the_last(make, monkeypatch):
    scores, trainer, seen = iter([0.6, 0.9, 0.7]), make(LORA), []

    def scripted(*_):
        seen.append(trainer.adapted.weights())
        return np.array([next(scores)])

    monkeypatch.setattr("ladder_ray.training.trainer.placements", scripted)
    result = trainer.fit(Kept(), 1e9)
    assert [np.array_equal(result.weights, one) for one in seen] == [False, True, False]
    assert result.epoch == 2


def test_the_papers_preset_has_the_papers_figures():
    recipe = Recipe.of(EncoderTrainingSettings(preset="paper"), light=True)
    assert (recipe.epochs, recipe.learning_rate, recipe.weight_decay, recipe.resolution) == (
        10,
        5e-5,
        1e-4,
        (1520, 912),
    )
    assert (recipe.views, recipe.lora, recipe.layers, recipe.crop_to_breast) == (2, False, None, True)


def test_a_view_moves_a_spot_by_no_more_than_the_recipe_allows():
    pixels = torch.zeros(1, 100, 60, dtype=torch.uint8)
    pixels[0, 45:55, 25:35] = 255
    spots = [augmented(pixels, np.random.default_rng(seed))[0] > 127 for seed in range(40)]
    shifts = np.abs([one.nonzero().float().mean(0).numpy() - (49.5, 29.5) for one in spots]).max(axis=0)
    assert shifts == pytest.approx([10, 6], abs=1.5)
    assert 55 < min(one.sum() for one in spots) < 80 < 125 < max(one.sum() for one in spots) < 160
    orders = {swapped(("a", "b", "c"), np.random.default_rng(seed)) for seed in range(40)}
    assert len(orders) == 6


def test_a_mammogram_is_cropped_to_the_breast_without_its_label():
    pixels = np.random.default_rng(0).integers(0, 40, (200, 160), dtype=np.uint8)
    y, x = np.ogrid[:200, :160]
    pixels[(x / 70) ** 2 + ((y - 100) / 60) ** 2 < 1] = 150
    pixels[10:20, 130:150] = 255
    assert crop_to_breast(Image.fromarray(pixels).convert("RGB")).size == (70, 119)
    assert crop_to_breast(Image.new("RGB", (30, 20))).size == (30, 20)
