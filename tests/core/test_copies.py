import itertools

import numpy as np
import pytest
from helpers import saved
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, load_sample_image

from ladder_ray.core.copies import SKETCH_WIDTH, SketchIndex, same_picture, sketch
from ladder_ray.core.crops import cropped_sketches, is_cropped
from ladder_ray.data.images import decode

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


@pytest.mark.parametrize("side", [40, 160, 400])
@pytest.mark.parametrize(("factor", "quality"), [(1, 90), (1, 75), (0.7, 85), (1.5, 75)])
def test_a_resized_or_recompressed_photo_is_the_same_picture(side, factor, quality):
    image = PHOTO.resize((side, side))
    copy = image.resize((round(factor * side),) * 2, Image.Resampling.BILINEAR)
    assert same_picture(image, decode(saved(copy, "JPEG", quality=quality)))


def with_subject(place, colour):
    image = PHOTO.resize((224, 224))
    ImageDraw.Draw(image).ellipse((place, 120, place + 6, 126), colour)
    return decode(saved(image, "JPEG", quality=90))


def noise(seed, bands=3):
    return np.random.default_rng(seed).integers(120, 130, (32, 32, bands), np.uint8)


ONES = load_digits().images[load_digits().target == 1][:16]
LOOK_ALIKES = {
    "one backdrop": [with_subject(place, colour) for place in (50, 54, 150) for colour in ("white", "red")],
    "digits": [Image.fromarray((15 * digit).astype(np.uint8)).resize((28, 28)).convert("RGB") for digit in ONES],
    "flat": [Image.new("RGB", (32, 32), (level, 100, 100)) for level in range(100, 104)],
    "faint noise": [Image.fromarray(noise(seed)) for seed in range(4)],
    "one shape": [
        Image.fromarray(noise(seed) + np.pad(np.full((16, 16, 1), 99, "u1"), [(8, 8), (8, 8), (0, 0)]))
        for seed in range(4)
    ],
    "shifted": [PHOTO.crop((left, 150, left + 160, 310)) for left in (100, 102, 104)],
    "fourth band": [
        Image.frombytes(
            "RGBX", (32, 32), np.dstack([np.asarray(PHOTO.resize((32, 32))), 2 * level + noise(0, 1)]).tobytes()
        )
        for level in (0, 10, 20)
    ],
}


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_different_images_that_look_alike_are_not_copies(kind):
    assert not any(itertools.starmap(same_picture, itertools.combinations(LOOK_ALIKES[kind], 2)))


def test_the_index_proposes_the_near_sketches_and_no_others():
    rng = np.random.default_rng(0)
    sketches = rng.integers(3, 250, (3000, SKETCH_WIDTH))
    moved = sketches[::30] + rng.integers(-3, 4, (100, SKETCH_WIDTH))
    asked = np.vstack([moved, rng.integers(3, 250, (100, SKETCH_WIDTH))]).astype(np.uint8)
    assert SketchIndex(sketches.astype(np.uint8)).pairs(asked).tolist() == [[place, 30 * place] for place in range(100)]


@given(st.lists(st.floats(0, 0.08), min_size=4, max_size=4), st.integers(100, 300))
def test_a_slight_crop_is_proposed_and_recognised(shares, side):
    left, top, right, bottom = (round(share * size) for share, size in zip(shares, 2 * PHOTO.size, strict=True))
    copy = decode(
        saved(
            PHOTO.crop((left, top, PHOTO.width - right, PHOTO.height - bottom)).resize((side, side)), "JPEG", quality=90
        )
    )
    sketches = np.array([sketch(image) for image in (PHOTO, PHOTO.rotate(90), copy)])
    index = SketchIndex(sketches)
    if (sketches[0] != sketches[2]).any():
        assert [0, 2] in index.nearest_others(cropped_sketches(sketches), sketches).tolist()
    assert is_cropped(PHOTO.resize((128, 128)), copy.resize((128, 128)))


@pytest.mark.parametrize("kind", ["digits", "flat", "faint noise", "one shape"])
def test_look_alikes_are_no_crops_of_each_other(kind):
    assert not any(is_cropped(*pair) for pair in itertools.combinations(LOOK_ALIKES[kind], 2))
