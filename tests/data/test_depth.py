import numpy as np
import pytest
from helpers import saved
from PIL import Image

from ladder_ray.core.decoding import Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.data.depth import depth_of
from ladder_ray.data.images import decode, traits


def scan(bits, stray=0):
    pixels = np.linspace(0, 2**bits - 1, 1024).astype(np.uint16).reshape(32, 32)
    pixels[0, 0] = stray
    return saved(Image.fromarray(pixels))


def depth(files):
    return depth_of([traits(content) for content in files], np.arange(len(files)).astype(object))


@pytest.mark.parametrize(
    ("files", "right"),
    [
        ([scan(12)] * 19 + [scan(12, 65535)], 12),
        ([scan(12)] * 12 + [scan(12, 40000)] * 8, 12),
        ([scan(12)] * 19 + [scan(16)], 12),
        ([scan(16)] * 19 + [scan(9)], 16),
        ([scan(10)] * 12 + [scan(11), scan(12)] * 4, 12),
        ([scan(bits) for bits in (11, 12, 13, 14, 15, 16, 16, 16)], 16),
        ([saved(Image.new("L", (4, 4)))], 16),
    ],
    ids=["a hot pixel", "many", "one deeper", "one dark", "mostly dim", "of every brightness", "8 bits"],
)
def test_the_depth_is_that_of_most_images(files, right):
    assert depth(files) == right


@pytest.mark.parametrize(
    "files",
    [[scan(12)] * 14 + [scan(16)] * 6, [scan(12)] * 6 + [scan(16)] * 14, [scan(12, 65535)] * 20],
    ids=["mostly 12", "mostly 16", "a hot pixel in all"],
)
def test_images_that_disagree_stop_the_audit(files):
    with pytest.raises(InputError, match=r"data\.bit_depth"):
        depth(files)


def test_a_hot_pixel_is_white_and_costs_no_grey_level():
    pixels = np.asarray(decode(scan(12, 65535), decoding=Decoding(12)))
    assert (pixels[0, 0, 0], len(np.unique(pixels))) == (255, 256)
