import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

from ladder_ray.core.properties import Reduced, by_name, measure, measure_all, measure_batch

LOWERINGS = {
    "sharpness": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(0.5),
    "colourfulness": lambda image: ImageEnhance.Color(image).enhance(0.3),
    "size": lambda image: image.reduce(2),
    "shape": lambda image: image.rotate(90, expand=True),
}


def measured(*images):
    return by_name(np.stack([measure(image) for image in images]))


@pytest.mark.parametrize("name", LOWERINGS)
def test_a_property_follows_the_edit_that_it_is_named_for(name):
    photo = Image.fromarray(load_sample_image("china.jpg"))
    before, after = measured(photo, LOWERINGS[name](photo))[name]
    assert after < 0.7 * before


def test_a_single_black_pixel_has_finite_properties():
    assert np.isfinite(measure(Image.new("RGB", (1, 1)))).all()


@given(st.lists(st.sampled_from([(1, 1), (3, 70), (64, 64), (200, 131)]), min_size=1, max_size=20))
def test_an_images_measures_do_not_depend_on_its_batch_or_on_the_library(sizes):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
    alone, reduced = np.stack([measure(image) for image in images]), [Reduced.of(image) for image in images]
    np.testing.assert_array_equal(measure_all(reduced), alone)
    by_torch = measure_batch(Reduced(*(torch.tensor(part)[None] for part in reduced[0])), torch)
    np.testing.assert_allclose(by_torch[0], alone[0], rtol=1e-3, atol=1e-3)
