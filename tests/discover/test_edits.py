"""Edits against the marks that they stand for, and the test of use against classifiers whose rule is known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from marked import LABELS, appearance, bars, blur, confounders_in, dot, grey, planted, skewed, square
from pydantic import TypeAdapter

from ladder_ray.core.appearance import BANDS
from ladder_ray.discover.edits.changes import Background, Donors, Noise, Sharpness, erased
from ladder_ray.discover.edits.use import EditedImages, use_of
from ladder_ray.discover.sources.confounders.confounder import Confounder

MARKED = skewed()


@pytest.fixture(scope="module", params=[square, bars, dot, grey, blur])
def found(request):
    pixels = planted((request.param, MARKED))
    return pixels, confounders_in(pixels)[0]


def share_marked(confounder, pixels):
    return (confounder.scorer.of_images(appearance(pixels.byte().numpy())) > 0).mean()


def test_an_edit_puts_the_attribute_in_and_its_sham_does_not(found):
    (pixels, confounder), rng = found, np.random.default_rng(0)
    plain = torch.from_numpy(pixels[~MARKED][-60:])
    assert share_marked(confounder, confounder.edit(plain, True, rng)) > 0.85
    assert share_marked(confounder, confounder.edit(plain, True, rng, sham=True)) < 0.15


def test_an_edit_is_the_same_once_stored_and_in_any_batch(found):
    pixels, confounder = found
    stored = TypeAdapter(Confounder).validate_json(TypeAdapter(Confounder).dump_json(confounder))
    image = torch.from_numpy(pixels[0])
    assert torch.equal(stored.edit.repeatably(image.float(), True), confounder.edit.repeatably(image, True))


def test_for_training_each_image_ends_on_the_side_that_was_drawn():
    (confounder,) = confounders_in(pixels := planted((square, MARKED)))
    wanted = np.random.default_rng(0).random(len(pixels)) < 0.5
    edited = confounder.edit.towards(torch.from_numpy(pixels), MARKED, wanted, np.random.default_rng(0))
    assert ((edited[:, :, 54, 4:10] == 255).all(2).all(1).numpy() == wanted).mean() > 0.98
    assert torch.equal(edited[:, :, :44].byte(), torch.from_numpy(pixels[:, :, :44]))


def test_pixels_from_another_class_raise_the_bar():
    with_exceptions, without = (confounders_in(planted((bars, one)))[0].edit for one in (MARKED, LABELS == 1))
    assert with_exceptions.foreign_share(True) == 0
    assert 0.25 <= without.foreign_share(True) < 0.45


@settings(max_examples=15)
@given(st.sampled_from([1, 3]), st.integers(16, 70), st.integers(16, 70), st.booleans())
def test_a_sham_of_the_whole_image_is_as_large_as_the_edit(channels, height, width, add):
    pixels = torch.from_numpy(np.random.default_rng(0).uniform(0, 255, (2, channels, height, width))).float()
    for change in (Sharpness(np.linspace(1, 0.3, BANDS)), Noise(np.full(BANDS, 9.0))):
        edit, sham = (one(pixels, add, np.random.default_rng(0)) - pixels for one in (change, change.sham))
        torch.testing.assert_close(edit.flatten(1).norm(dim=1), sham.flatten(1).norm(dim=1), rtol=1e-3, atol=0)


def test_erasing_fills_from_the_surroundings():
    pixels, mask = torch.full((1, 3, 40, 40), 90.0), torch.zeros(1, 1, 40, 40)
    pixels[:, :, 5:15, 5:15], mask[:, :, 5:15, 5:15] = 255, 1
    torch.testing.assert_close(erased(pixels, mask), torch.full_like(pixels, 90), atol=0.5, rtol=0)


@pytest.mark.slow
def test_a_background_is_swapped_and_the_subject_stays():
    from sklearn.datasets import load_sample_image

    flower = torch.tensor(load_sample_image("flower.jpg")[::3, 100:527:3]).permute(2, 0, 1)[None].float()
    blue = np.broadcast_to(np.array([0, 0, 255], np.uint8)[:, None, None], flower.shape).copy()
    change = Background("facebook/dinov2-small", Donors(blue, np.ones(1, int), np.ones(1, int)))
    swapped, orange = change(flower, True, np.random.default_rng(0))[0], flower[0, 0] > flower[0, 1] + 60
    assert (swapped == flower[0]).all(0)[orange].float().mean() > 0.85
    assert (swapped[2, :, :10] > 250).float().mean() > 0.85


def use(adding, removing, *, sham=0.3, carried=1.0, groups=None):
    """A classifier whose margin for the class moves by so much, and by as much noise as `sham` in any edit."""
    rng, ways = np.random.default_rng(0), []
    for side, move in ((-1, adding), (1, removing)):
        margins = side * rng.uniform(0, 4, 100) + [[move], [0]] + rng.normal(0, sham, (2, 100))
        rows = np.arange(100) + 100 * len(ways)
        logits, towards = np.stack([0 * margins, margins], axis=2), np.full(100, side < 0)
        ways.append(EditedImages(rows, rows if groups is None else groups, np.ones(100, int), towards, logits))
    return use_of(ways, carried, 0.05, 0.05)


def test_use_is_true_false_or_left_open():
    used = use(2, -2)
    assert (used.used, use(0, 0).used) == (True, False)
    assert used.interval[0] < 0.5 < used.interval[1]  # half of the margins are under 2
    assert use(3, 0).used is None  # as damage would do, which favours one class
    assert use(0, 0, sham=4).doubt == "the sham turns many answers too"
    assert use(0, 0, carried=0.6).used is None
    assert use(2, -2, carried=0.3).used is None
    assert use(2, -2, groups=np.zeros(100, int)).used is None  # one patient
