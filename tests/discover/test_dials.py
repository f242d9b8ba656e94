import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from ladder_ray.core.properties import COLUMNS, measure, tilt
from ladder_ray.discover.edits.dials import DIALS, amounts_for, picture

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def photos():
    """Parts of two photos, each on a plain ground and with a level frame."""
    found = []
    for photo in load_sample_images().images:
        for left in range(0, 400, 100):
            canvas = Image.new("RGB", (96, 96), (150, 150, 150))
            canvas.paste(Image.fromarray(photo[100:340, left : left + 240]).resize((56, 56)), (20, 20))
            found.append(np.asarray(canvas).transpose(2, 0, 1))
    return np.stack(found)


def measured(name, pixels):
    return np.median([measure(picture(image))[COLUMNS.index(name)] for image in pixels])


@pytest.mark.parametrize("name", DIALS)
def test_a_dial_moves_its_measure_by_as_much_as_is_asked(photos, name):
    dial, pixels = DIALS[name], torch.from_numpy(photos)
    before = measured(name, pixels)
    whole = measured(name, dial(pixels, dial.amounts[-2], RNG)) - before
    assert (whole < 0) == (name == "sharpness")
    (amount,), (reached,) = amounts_for(name, photos, np.array([0.7 * whole]))
    assert reached == pytest.approx(0.7 * whole)
    assert measured(name, dial(pixels, amount, RNG)) - before == pytest.approx(0.7 * whole, rel=0.3)


def test_a_dial_that_cannot_go_so_far_says_how_far_it_went(photos):
    amounts, reached = amounts_for("blockiness", photos, np.array([-5.0]))
    assert -0.1 < reached[0] <= 0 <= amounts[0]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", DIALS)
def test_a_dial_takes_any_channels_and_shape_and_leaves_its_input(name, channels):
    pixels = torch.from_numpy(RNG.integers(256, size=(2, channels, 24, 40))).float()
    before = pixels.clone()
    for amount in DIALS[name].amounts:
        turned = DIALS[name](pixels, amount, RNG)
        assert turned.shape == pixels.shape
        assert 0 <= turned.min() <= turned.max() <= 255
    assert torch.equal(DIALS[name](pixels, 0, RNG), before)


@pytest.mark.parametrize("degrees", [-30, -10, 10, 30])
def test_a_tilt_is_measured_in_degrees_and_can_be_levelled(degrees):
    image = Image.new("L", (128, 128))
    ImageDraw.Draw(image).rectangle((34, 44, 94, 84), 255)
    grey = np.asarray(image.rotate(-degrees, Image.Resampling.BICUBIC), np.float32)
    assert tilt(grey) == pytest.approx(degrees, abs=1.5)
    levelled = DIALS["tilt"](torch.tensor(grey)[None, None], -40, RNG)
    assert tilt(levelled[0, 0].numpy()) == pytest.approx(0, abs=1.5)


def test_white_balance_is_in_stops_and_noise_in_grey_levels():
    pixels = np.array([160, 100, 40]) + RNG.normal(0, 5, (128, 128, 1))
    found = dict(zip(COLUMNS, measure(Image.fromarray(pixels.round().astype(np.uint8))), strict=True))
    assert found["warmth"] == pytest.approx(2, abs=0.1)
    assert found["tint"] == pytest.approx(np.log2(100 / 80), abs=0.05)
    assert found["noise"] == pytest.approx(5, rel=0.1)
