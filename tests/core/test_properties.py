import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

from ladder_ray.core.properties import by_name, measure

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
