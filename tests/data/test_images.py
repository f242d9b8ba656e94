import io
from contextlib import suppress

import numpy as np
import pillow_heif
import png
import pytest
from helpers import saved
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ladder_ray.core.decoding import Decoding
from ladder_ray.data.images import UnreadableImageError, bits_in_use, decode


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP")]
)
def test_any_mode_becomes_the_same_rgb(mode, kind):
    decoded = decode(saved(Image.new("RGB", (4, 4), (102, 102, 102)).convert(mode), kind))
    assert (decoded.mode, decoded.getpixel((0, 0))) == ("RGB", (102, 102, 102))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    assert decode(saved(Image.fromarray(np.full((2, 2), 0x8000, np.uint16)), kind)).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("planes", [1, 3, 4])
def test_twelve_bits_in_a_sixteen_bit_file_give_every_grey_level(planes):
    values = np.random.default_rng(0).integers(0, 4096, (64, 64, planes), dtype=np.uint16)
    writer = png.Writer(64, 64, bitdepth=16, greyscale=planes == 1, alpha=planes == 4)
    writer.write(file := io.BytesIO(), values.reshape(64, -1))
    assert bits_in_use(file.getvalue()) == 12
    assert (np.asarray(decode(file.getvalue(), decoding=Decoding(bit_depth=12))) == values[..., :3] // 16).all()
    with pytest.raises(UnreadableImageError, match="past the data's 10 bits"):
        decode(file.getvalue(), decoding=Decoding(bit_depth=10))


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "JPEG2000"])
def test_newer_formats_are_read(kind):
    image, file = Image.new("RGB", (64, 32), (200, 100, 50)), io.BytesIO()
    pillow_heif.from_pillow(image).save(file) if kind == "HEIF" else image.save(file, kind)
    np.testing.assert_allclose(decode(file.getvalue()), image, atol=4)
    assert bits_in_use(file.getvalue()) == 0


def test_a_sixteen_bit_tiff_in_which_zero_is_white():
    content = saved(Image.fromarray(np.zeros((2, 2), np.uint16)), "TIFF", tiffinfo={262: 0})
    assert decode(content).getpixel((0, 0)) == (255, 255, 255)


def test_the_eight_exif_orientations_come_out_one_way_up(samples):
    files = sorted(samples.glob("formats/exif/*.jpg"))
    first, *others = (np.asarray(decode(file.read_bytes()).reduce(16), float) for file in files)
    assert len(others) == 7
    assert max(np.abs(one - first).mean() for one in others) < 3 < np.abs(first[:, ::-1] - first).mean()


def test_every_png_of_the_suite_is_as_pypng_reads_it(samples):
    files = sorted(samples.glob("formats/pngsuite/*.png"))
    assert len(files) > 150
    for file in files:
        width, height, rows, info = png.Reader(bytes=file.read_bytes()).read()
        stored = np.array(list(map(list, rows))).reshape(height, width, -1)
        if info["planes"] == 1 and not info["greyscale"]:
            theirs = np.array(info["palette"])[stored[..., 0], :3]
        else:
            theirs = stored[..., [0, 0, 0] if info["greyscale"] else [0, 1, 2]] * 255 / (2 ** info["bitdepth"] - 1)
        np.testing.assert_allclose(decode(file.read_bytes()), theirs, atol=1, rtol=0, err_msg=file.name)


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
