import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ladder_ray.data.images import UnreadableImageError, decode


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP")]
)
def test_any_mode_becomes_the_same_rgb(mode, kind):
    decoded = decode(saved(Image.new("RGB", (4, 4), (102, 102, 102)).convert(mode), kind))
    assert (decoded.mode, decoded.getpixel((0, 0))) == ("RGB", (102, 102, 102))


def test_sixteen_bits_are_scaled_not_clipped():
    assert decode(saved(Image.fromarray(np.full((2, 2), 0x8000, np.uint16)))).getpixel((0, 0)) == (128, 128, 128)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(saved(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).size == (4, 8)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "GIF"]), st.dictionaries(st.integers(0, 150), st.integers(0, 255))
)
def test_a_damaged_file_decodes_or_says_why(kind, damage):
    exif = Image.Exif()
    exif[0x0112], exif[0x011A] = 6, 72
    content = bytes(damage.get(at, byte) for at, byte in enumerate(saved(Image.new("RGB", (8, 4)), kind, exif=exif)))
    with suppress(UnreadableImageError):
        assert decode(content, 10_000).mode == "RGB"


def test_an_unreadable_image_says_why():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8))
    for content, why in ((b"", "not an image"), (saved(noise, "JPEG")[:1500], "truncated")):
        with pytest.raises(UnreadableImageError, match=why):
            decode(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused():
    with pytest.raises(UnreadableImageError, match="over the limit"):
        decode(saved(Image.new("1", (13_000, 13_000))))
