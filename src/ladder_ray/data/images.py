"""The one image decoder, which the audit, the report and prediction all use."""

from __future__ import annotations

import io
import posixpath
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.limits import MAX_ASPECT, MAX_PIXELS
from ladder_ray.data.dicom import is_dicom, open_dicom

if TYPE_CHECKING:
    from ladder_ray.core.location import Location

_PHOTOMETRIC, _ORIENTATION = 262, 274
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".dcm", ".dicom"),
    *(".jp2", ".heic", ".avif", ".jxl"),  # not decoded, but better listed as unreadable than passed over
)


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


class OversizedImageError(UnreadableImageError):
    pass


class MissingDecoderError(UnreadableImageError):
    pass


def find_images(folder: Location) -> list[str]:
    """The image files under a folder, relative to it, without hidden files and archive litter."""
    return [path for path in folder.files() if may_be_image(path) and not is_litter(path)]


def is_image_name(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def may_be_image(path: str) -> bool:
    """Scanners name a DICOM file with no extension, or by its UID, which is numbers with dots between."""
    suffix = posixpath.splitext(path)[1]
    return is_image_name(path) or not suffix or suffix[1:].isdigit()


def is_litter(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.split("/"))


def suffix_of(content: bytes) -> str:
    """For an image that came without a name."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        return ".dcm" if is_dicom(content) else f".{Image.open(io.BytesIO(content), formats=_FORMATS).format}".lower()
    return ""


def read_image(file: Location, content: bytes | None = None) -> Image.Image:
    """`content` is the file's, if it has been fetched. As in `fetch`, what can be mended stops the work."""
    try:
        return decode(fetch(file) if content is None else content)
    except MissingDecoderError as error:
        raise InputError(f"The image {file} cannot be read on {socket.gethostname()}: {error}.") from error


def fetch(file: Location) -> bytes:
    """A file that cannot be fetched is no unreadable image: that verdict is kept, and this may be mended."""
    try:
        return file.read()
    except (FileNotFoundError, PermissionError) as error:  # other faults of a store are for Ray to retry
        why = "it is not there" if isinstance(error, FileNotFoundError) else "permission is denied"
        raise InputError(f"The image {file} cannot be opened on {socket.gethostname()}: {why}.") from error


def decode(content: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Upright 8-bit RGB. Alpha is dropped, as training pipelines drop it, and 16 bits keep their top 8."""
    try:
        if is_dicom(content):
            return open_dicom(content, partial(_check_size, max_pixels)).convert("RGB")
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        _check_size(max_pixels, *image.size)
        image.load()
        upright = image if image.getexif().get(_ORIENTATION, 1) == 1 else ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16") or (upright.mode, image.format) == ("I", "PPM"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))  # Pillow would clip them to white
            if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # a TIFF in which 0 is white
                upright = ImageOps.invert(upright)
        elif upright.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        upright = upright.convert("RGBA") if "transparency" in upright.info else upright
        return upright if upright.mode == "RGB" else upright.convert("RGB")
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in a known format ({', '.join(_FORMATS)}, DICOM)") from error
    except Image.DecompressionBombError as error:
        raise OversizedImageError(f"it is over the limit of {max_pixels:,} pixels") from error
    except ImportError as error:
        raise MissingDecoderError(str(error)) from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, Pillow's decoders and its EXIF code raise a dozen kinds
        raise UnreadableImageError(first_line(error)) from error


def preview(content: bytes, side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """Of a sound, upright JPEG in RGB or grey: a quick copy that keeps `side` pixels either way, and its real size."""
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
    """A JPEG no larger than `side` either way."""
    small = image.copy()
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
