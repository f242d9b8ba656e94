"""The one image decoder, which the audit, the report and prediction all use."""

from __future__ import annotations

import io
import posixpath
import re
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.limits import MAX_ASPECT, MAX_PIXELS
from ladder_ray.data.dicom import is_dicom, open_dicom

if TYPE_CHECKING:
    from ladder_ray.core.location import Location

_PHOTOMETRIC, _ORIENTATION = 262, 274  # the numbers of these TIFF and EXIF tags
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".dib", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".avif", ".heic", ".heif", ".hif"),
    *(".dcm", ".dicom", ".dic", ".ima"),
    ".jxl",  # not decoded, but better counted as unreadable than as no image
)
_RGB_16_BIT = re.compile(r"(RGB[AX]?;16)([BLN])")  # how Pillow unpacks 16-bit colour, of which it keeps the high bytes


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


class OversizedImageError(UnreadableImageError):
    pass


class MissingDecoderError(UnreadableImageError):
    pass


def is_image_name(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def may_be_image(path: str) -> bool:
    """Scanners name a DICOM file with no extension, or by its UID, which is numbers with dots between."""
    suffix = posixpath.splitext(path)[1]
    return is_image_name(path) or not suffix or suffix[1:].isdigit()


def suffix_of(content: bytes) -> str:
    """Return the file extension for an image that came without a name, or "" if its format is unknown."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        return ".dcm" if is_dicom(content) else f".{opened(content).format}".lower()
    return ""


def read_image(file: Location, content: bytes | None = None, decoding: Decoding = USUAL_DECODING) -> Image.Image:
    """Fetch and decode an image, unless its `content` is given. A missing decoder stops the command."""
    try:
        return decode(fetch(file) if content is None else content, decoding=decoding)
    except MissingDecoderError as error:
        raise InputError(f"The image {file} cannot be read on {socket.gethostname()}: {error}.") from error


def fetch(file: Location) -> bytes:
    """Read a file. A missing one stops the command: it can be restored, and "unreadable" would be cached."""
    try:
        return file.read()
    except (FileNotFoundError, PermissionError) as error:  # other faults of a store are for Ray to retry
        why = "it is not there" if isinstance(error, FileNotFoundError) else "permission is denied"
        raise InputError(f"The image {file} cannot be opened on {socket.gethostname()}: {why}.") from error


def decode(content: bytes, max_pixels: int = MAX_PIXELS, decoding: Decoding = USUAL_DECODING) -> Image.Image:
    """Decode to upright 8-bit RGB, dropping alpha as training does. 16-bit images are scaled from their depth."""
    try:
        if is_dicom(content):
            return open_dicom(content, partial(_check_size, max_pixels)).convert("RGB")
        image = opened(content)
        _check_size(max_pixels, *image.size)
        deep, upright = _uint16_pixels(image, content), _upright(image)
        if deep is not None:
            bit_depth = decoding.bit_depth
            if deep.max() >> bit_depth:
                raise UnreadableImageError(f"its values reach {deep.max()}, past the data's {bit_depth} bits")
            upright = Image.fromarray((deep >> (bit_depth - 8)).astype(np.uint8))
            if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # a TIFF in which 0 is white
                upright = ImageOps.invert(upright)
        elif upright.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        upright = upright.convert("RGBA") if "transparency" in upright.info else upright
        return upright if upright.mode == "RGB" else upright.convert("RGB")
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


def bits_in_use(content: bytes) -> int:
    """Return how many bits the highest value of a 16-bit image takes, or 0 for any other image."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        _check_size(MAX_PIXELS, *(image := opened(content)).size)
        if (deep := _uint16_pixels(image, content)) is not None:
            return max(1, int(deep.max()).bit_length())
    return 0


def opened(content: bytes) -> Image.Image:
    """Read the header of any format but DICOM."""
    if content[4:8] != b"ftyp" or content[8:11] == b"avi":
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    import pi_heif

    pi_heif.register_heif_opener()
    return Image.open(io.BytesIO(content), formats=("HEIF", "AVIF"))


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    return image if image.getexif().get(_ORIENTATION, 1) == 1 else ImageOps.exif_transpose(image)


def _uint16_pixels(image: Image.Image, content: bytes) -> NDArray[np.uint16] | None:
    """Return a 16-bit image's (height, width) or (height, width, 3) pixels, else None. It must not be loaded yet."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(_upright(image), np.uint16)
    tiles = getattr(image, "tile", ())
    if not (tiles and (packing := _RGB_16_BIT.search(str(tiles[0].args)))):
        return None
    # Pillow has no mode for 16-bit colour. Told the other byte order, it keeps the low bytes.
    is_little = packing[2] == "L" or (packing[2] == "N" and sys.byteorder == "little")
    low: Any = opened(content)
    other = packing[1] + "LB"[is_little]
    low.tile = [one._replace(args=other if isinstance(one.args, str) else (other, *one.args[1:])) for one in tiles]
    halves = [np.asarray(_upright(one), np.uint16)[..., :3] for one in (image, low)]
    return np.asarray(halves[0] << 8 | halves[1], np.uint16)


def preview(content: bytes, side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """Decode an upright RGB or grey JPEG quickly, at no less than `side` pixels. Return it and its full size."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        _check_size(MAX_PIXELS, *(size := image.size))
        if image.mode in ("RGB", "L") and image.getexif().get(_ORIENTATION, 1) == 1:
            image.draft(None, (side, side))
            return image.convert("RGB"), size
    return None


def _check_size(max_pixels: int, width: int, height: int) -> None:
    if width * height > max_pixels:
        raise OversizedImageError(f"{width} x {height} is over the limit of {max_pixels:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise UnreadableImageError(f"{width} x {height} is thinner than the limit of 1 to {MAX_ASPECT}")


def jpeg(image: Image.Image, side: int) -> bytes:
    """Encode an image as a JPEG whose longer side is at most `side`."""
    small = image.copy()
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
