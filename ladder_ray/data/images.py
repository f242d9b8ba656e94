"""The one image decoder, which the audit, the report and prediction all use."""

from __future__ import annotations

import io
import itertools
import math
import posixpath
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.limits import MAX_ASPECT, MAX_PIXELS
from ladder_ray.data.dicom import is_dicom, open_dicom
from ladder_ray.data.tiff import FourBandTiff

if TYPE_CHECKING:
    from ladder_ray.core.location import Location

_SUBFILE, _BITS, _PHOTOMETRIC, ORIENTATION, _PLANAR = 254, 258, 262, 274, 284  # the numbers of these TIFF and EXIF tags
_STRAY = 0.002  # the share of an image's pixels that may lie past the data's depth, as hot pixels do
_JPEG_END = b"\xff\xd9"
_DICOM_SUFFIXES = (".dcm", ".dicom", ".dic", ".ima")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".dib", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".avif", ".heic", ".heif", ".hif"),
    *_DICOM_SUFFIXES,
    ".jxl",  # not decoded, but better counted as unreadable than as no image
)
_RGB_16_BIT = re.compile(r"((?:RGB[AX]?|CMYK);16)([BLN])")  # how Pillow unpacks 16-bit colour, keeping the high bytes


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


class OversizedImageError(UnreadableImageError):
    pass


class MissingDecoderError(UnreadableImageError):
    pass


def is_image_name(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def may_be_image(path: str) -> bool:
    return is_image_name(path) or may_be_dicom(path)


def may_be_dicom(path: str) -> bool:
    """Scanners name a DICOM file with no extension, or by its UID, which is numbers with dots between."""
    suffix = posixpath.splitext(path)[1]
    return not suffix or suffix[1:].isdigit() or suffix.lower() in _DICOM_SUFFIXES


def suffix_of(content: bytes) -> str:
    """Return the file extension for an image that came without a name, or "" if its format is unknown."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        return ".dcm" if is_dicom(content) else f".{opened(content).format}".lower()
    return ""


def read_image(file: Location, content: bytes | None = None, decoding: Decoding = USUAL_DECODING) -> Image.Image:
    """Fetch and decode an image, unless its `content` is given. A missing decoder stops the command."""
    with decoder_required(str(file)):
        return decode(fetch(file) if content is None else content, decoding=decoding)


@contextmanager
def decoder_required(name: str) -> Iterator[None]:
    try:
        yield
    except MissingDecoderError as error:
        raise InputError(f"The image {name} cannot be read on {socket.gethostname()}: {error}.") from error


def fetch(file: Location) -> bytes:
    """Read a file. A missing one stops the command: it can be restored, and "unreadable" would be cached."""
    try:
        return file.read()
    except (FileNotFoundError, PermissionError) as error:  # other faults of a store are for Ray to retry
        why = "it is not there" if isinstance(error, FileNotFoundError) else "permission is denied"
        raise InputError(f"The image {file} cannot be opened on {socket.gethostname()}: {why}.") from error


def decode(content: bytes, max_pixels: int = MAX_PIXELS, decoding: Decoding = USUAL_DECODING) -> Image.Image:
    """Decode to 8-bit RGB, dropping alpha as training does. 16-bit images are scaled from their depth.

    Four channels come as RGBX, which Pillow resizes band by band. It would weigh the colours of RGBA by the fourth.
    """
    try:
        if is_dicom(content):
            return _with_channels(open_dicom(content, partial(_check_size, max_pixels), decoding), decoding.channels)
        image = _at_frame(content, decoding, max_pixels)
        deep, shown = _uint16_pixels(image, content, decoding), _loaded(image, decoding)
        if deep is not None:
            shown = _eight_bits(deep, decoding.bit_depth)
            if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # a TIFF in which 0 is white
                shown = ImageOps.invert(shown)
        elif shown.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        return _with_channels(shown, decoding.channels)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in a known format ({', '.join(_FORMATS)}, HEIF, DICOM)") from error
    except Image.DecompressionBombError as error:
        raise OversizedImageError(f"it is over the limit of {max_pixels:,} pixels") from error
    except ImportError as error:
        raise MissingDecoderError(str(error)) from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, Pillow's decoders and its EXIF code raise a dozen kinds
        raise UnreadableImageError(first_line(error)) from error


def _with_channels(image: Image.Image, channels: int) -> Image.Image:
    image = image.convert("RGBA") if "transparency" in image.info or image.mode in ("LA", "PA") else image
    if channels == 3:
        return image if image.mode == "RGB" else image.convert("RGB")
    if (bands := len(image.getbands())) != 4:
        raise UnreadableImageError(f"the model takes 4 channels, and it has {bands}")
    return Image.frombytes("RGBX", image.size, image.tobytes())


def _eight_bits(deep: NDArray[np.uint16], depth: int) -> Image.Image:
    if deep.max() >> depth and _highest_but_strays(deep) >> depth:
        raise UnreadableImageError(f"its values reach {deep.max()}, past the data's {depth} bits (data.bit_depth)")
    return Image.fromarray(np.minimum(deep >> (depth - 8), 255).astype(np.uint8))


def _highest_but_strays(deep: NDArray[np.uint16]) -> int:
    pixels = (deep if deep.ndim == 2 else deep.max(axis=2)).ravel()
    place = max(0, len(pixels) - 1 - math.ceil(_STRAY * len(pixels)))
    return int(np.partition(pixels, place)[place])


@dataclass(frozen=True, slots=True)
class Traits:
    """What makes a file's pixels depend on how it is decoded."""

    bits: int = 0  # that a 16-bit image's highest value takes
    usual_bits: int = 0  # the same, but for a few stray pixels
    is_dicom: bool = False
    has_frames: bool = False
    is_turned: bool = False  # by its EXIF orientation, which Pillow does not apply by itself


def traits(content: bytes, decoding: Decoding = USUAL_DECODING) -> Traits:
    if is_dicom(content):
        return Traits(is_dicom=True)
    found = Traits()
    with suppress(Exception):  # `decode` will say what is wrong with it
        found = Traits(has_frames=len(_frames(_opened_for(content, decoding))) > 1)
        image = _at_frame(content, decoding, MAX_PIXELS)
        has_exif = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)  # or a PNG is decoded
        found = replace(found, is_turned=has_exif and image.getexif().get(ORIENTATION, 1) in range(2, 9))
        if (deep := _uint16_pixels(image, content, decoding)) is not None:
            bits, usual_bits = (max(1, int(value).bit_length()) for value in (deep.max(), _highest_but_strays(deep)))
            return replace(found, bits=bits, usual_bits=usual_bits)
    return found


def opened(content: bytes) -> Image.Image:
    """Read the header of any format but DICOM."""
    if content[4:8] != b"ftyp" or content[8:11] == b"avi":
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    import pi_heif

    pi_heif.register_heif_opener()
    return Image.open(io.BytesIO(content), formats=("HEIF", "AVIF"))


def _opened_for(content: bytes, decoding: Decoding) -> Image.Image:
    is_tiff = content[:2] in (b"II", b"MM")
    return FourBandTiff(io.BytesIO(content)) if is_tiff and decoding.channels == 4 else opened(content)


def _at_frame(content: bytes, decoding: Decoding, max_pixels: int) -> Image.Image:
    image = _opened_for(content, decoding)
    _check_size(max_pixels, *image.size)
    if getattr(image, "is_animated", False) and len(frames := _frames(_opened_for(content, decoding))) > 1:
        image.seek(frames[decoding.frame_among(len(frames))])
        _check_size(max_pixels, *image.size)
    return image


def _frames(image: Any) -> list[int]:
    """The places of a file's frames. A phone's depth map is none, nor is a TIFF's thumbnail, mask or smaller level."""
    if not getattr(image, "is_animated", False) or image.format in ("MPO", "HEIF"):
        return [0]
    if image.format != "TIFF":
        return list(range(image.n_frames))
    pages, size = [0], image.size
    with suppress(EOFError, SyntaxError):  # the last page, or one of a kind that Pillow does not read
        for page in itertools.count(1):
            image.seek(page)
            if image.size == size and not image.tag_v2.get(_SUBFILE, 0) & 0b101:
                pages.append(page)
    return pages


def _loaded(image: Image.Image, decoding: Decoding) -> Image.Image:
    image.load()
    is_turned = decoding.upright and image.getexif().get(ORIENTATION, 1) != 1
    return ImageOps.exif_transpose(image) if is_turned else image


def _uint16_pixels(image: Image.Image, content: bytes, decoding: Decoding) -> NDArray[np.uint16] | None:
    """Return a 16-bit image's (height, width) or (height, width, bands) pixels, else None. It must not be loaded."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(_loaded(image, decoding), np.uint16)
    tiles, tags = getattr(image, "tile", ()), getattr(image, "tag_v2", {})
    if tags.get(_PLANAR) == 2 and 16 in tags.get(_BITS, ()):
        raise UnreadableImageError("its 16-bit bands are stored apart; save it with the pixels interleaved")
    is_ink = image.mode == "CMYK" and decoding.channels == 3
    if is_ink or not (tiles and (packing := _RGB_16_BIT.search(str(tiles[0].args)))):
        return None
    # Pillow has no mode for 16-bit colour. Told the other byte order, it keeps the low bytes.
    is_little = packing[2] == "L" or (packing[2] == "N" and sys.byteorder == "little")
    low: Any = _at_frame(content, decoding, MAX_PIXELS)
    other = packing[1] + "LB"[is_little]
    low.tile = [one._replace(args=other if isinstance(one.args, str) else (other, *one.args[1:])) for one in tiles]
    halves = [np.asarray(_loaded(half, decoding), np.uint16)[..., : decoding.channels] for half in (image, low)]
    return np.asarray(halves[0] << 8 | halves[1], np.uint16)


def reduced(content: bytes, side: int, decoding: Decoding) -> Image.Image:
    """Decode to at most `side` pixels each way, which is quick for a JPEG."""
    image, size = (decoding.channels == 3 and _preview(content, 2 * side)) or (decode(content, decoding=decoding), None)
    width, height = size or image.size
    scale = 2 ** round(math.log2(width / image.width))  # a preview's last pixels reach past the image's edge
    box = (0, 0, width / scale, height / scale)
    return image.resize((min(width, side), min(height, side)), Image.Resampling.LANCZOS, box, reducing_gap=3)


def _preview(content: bytes, side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """Decode a plain JPEG quickly, at no less than `side` pixels. Return it and its full size."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        if image := _plain_jpeg(content):
            size = image.size
            image.draft(None, (side, side))
            return image.convert("RGB"), size
    return None


def is_plain_jpeg(content: bytes) -> bool:
    """Whether any decoder would show it as Pillow does. Some make up the rest of a file that is cut short."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        return content.endswith(_JPEG_END) and _plain_jpeg(content) is not None
    return False


def _plain_jpeg(content: bytes) -> Image.Image | None:
    """Its header, if it is upright and RGB or grey."""
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    _check_size(MAX_PIXELS, *image.size)
    return image if image.mode in ("RGB", "L") and image.getexif().get(ORIENTATION, 1) == 1 else None


def _check_size(max_pixels: int, width: int, height: int) -> None:
    if width * height > max_pixels:
        raise OversizedImageError(f"{width} x {height} is over the limit of {max_pixels:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise UnreadableImageError(f"{width} x {height} is thinner than the limit of 1 to {MAX_ASPECT}")


def jpeg(image: Image.Image, side: int) -> bytes:
    """Encode an image as a JPEG whose longer side is at most `side`."""
    small = image.convert("RGB") if image.mode == "RGBX" else image.copy()
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
