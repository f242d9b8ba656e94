import io
import struct
import zlib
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
from ladder_ray.data.images import UnreadableImageError, decode, traits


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
    assert traits(file.getvalue()).bits == 12
    assert (np.asarray(decode(file.getvalue(), decoding=Decoding(bit_depth=12))) == values[..., :3] // 16).all()
    with pytest.raises(UnreadableImageError, match="past the data's 10 bits"):
        decode(file.getvalue(), decoding=Decoding(bit_depth=10))


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "JPEG2000"])
def test_newer_formats_are_read(kind):
    image, file = Image.new("RGB", (64, 32), (200, 100, 50)), io.BytesIO()
    pillow_heif.from_pillow(image).save(file) if kind == "HEIF" else image.save(file, kind)
    np.testing.assert_allclose(decode(file.getvalue()), image, atol=4)
    assert traits(file.getvalue()).bits == 0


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


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_file_of_several_frames_is_read_only_at_a_stated_frame(kind):
    first, *others = (Image.new("L", (8, 8), level) for level in (0, 100, 200))
    content = saved(first, kind, save_all=True, append_images=others, lossless=True)
    assert decode(content, decoding=Decoding(frame=1)).getpixel((0, 0)) == (100, 100, 100)
    assert decode(saved(others[1], kind, lossless=True), decoding=Decoding(frame=1)).getpixel((0, 0))[0] == 200
    for frame, why in ((None, r"3 frames.*data\.frame"), (3, "none is number 3")):
        with pytest.raises(UnreadableImageError, match=why):
            decode(content, decoding=Decoding(frame=frame))


@pytest.mark.parametrize(("kind", "side"), [("TIFF", 4), ("MPO", 8)])
def test_a_thumbnail_or_a_depth_map_is_no_frame(kind, side):
    content = saved(
        Image.new("RGB", (8, 8), "white"), kind, save_all=True, append_images=[Image.new("RGB", (side, side))]
    )
    assert decode(content).getpixel((0, 0)) == (255, 255, 255)


def four_band_tiff(bands, photometric, extra, planar, deflated):
    """As GDAL may write it, and Pillow cannot. `bands` is (height, width, 4)."""
    strips = [plane.tobytes() for plane in (np.moveaxis(bands, 2, 0) if planar else [bands])]
    strips = [zlib.compress(strip) if deflated else strip for strip in strips]
    sizes = [len(strip) for strip in strips]
    tags = {256: [bands.shape[1]], 257: [len(bands)], 258: [8 * bands.itemsize] * 4, 259: [8 if deflated else 1]}
    tags |= {262: [photometric], 273: np.cumsum([8, *sizes[:-1]]).tolist(), 277: [4], 278: [len(bands)], 279: sizes}
    tags |= {284: [1 + planar], 338: extra}
    body, entries = b"".join(strips), b""
    for tag, values in tags.items():
        packed = struct.pack(f"<{len(values)}H", *values)
        entries += struct.pack(
            "<HHI4s", tag, 3, len(values), packed if len(values) < 3 else struct.pack("<I", 8 + len(body))
        )
        body += packed
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize(("photometric", "extra"), [(2, [0]), (2, [1]), (2, [2]), (1, [0, 0, 0])])
@pytest.mark.parametrize(("bits", "planar"), [(8, False), (8, True), (12, False)])
def test_four_bands_of_a_tiff_come_as_they_are_stored(bits, planar, photometric, extra, deflated):
    bands = np.random.default_rng(0).integers(0, 2**bits, (6, 8, 4)).astype("u1" if bits == 8 else "<u2")
    content = four_band_tiff(bands, photometric, extra, planar, deflated)
    assert (np.asarray(decode(content, decoding=Decoding(bits, channels=4))) == bands >> (bits - 8)).all()


def test_sixteen_bit_bands_that_are_stored_apart_are_refused_and_not_misread():
    with pytest.raises(UnreadableImageError, match="stored apart"):
        decode(four_band_tiff(np.ones((6, 8, 4), "<u2"), 2, [0], True, True), decoding=Decoding(channels=4))
