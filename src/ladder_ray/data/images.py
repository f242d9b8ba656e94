"""The one image decoder, which the audit, the report and prediction all use."""

import io
import socket
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import MAX_PIXELS
from ladder_ray.data.dicom import is_dicom, open_dicom

MAX_ASPECT = 200  # resizing by the short side would make a thinner image enormous
_PHOTOMETRIC = 262
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".dcm", ".dicom"),
    *(".jp2", ".heic", ".avif", ".jxl"),  # not decoded, but better listed as unreadable than passed over
)


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


class OversizedImageError(UnreadableImageError):
    pass


def find_images(folder: Location) -> list[str]:
    """The image files under a folder, relative to it, without hidden files and archive litter."""
    return [path for path in folder.files() if is_image_name(path) and not is_litter(path)]


def is_image_name(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def is_litter(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.split("/"))


def suffix_of(content: bytes) -> str:
    """For an image that came without a name."""
    with suppress(Exception):  # `decode` will say what is wrong with it
        return ".dcm" if is_dicom(content) else f".{Image.open(io.BytesIO(content), formats=_FORMATS).format}".lower()
    return ""


def read_image(file: Location) -> Image.Image:
    """A file that cannot be fetched is no unreadable image: that verdict is kept, and this may be mended."""
    try:
        content = file.read()
    except (FileNotFoundError, PermissionError) as error:  # other faults of a store are for Ray to retry
        why = "it is not there" if isinstance(error, FileNotFoundError) else "permission is denied"
        raise InputError(f"The image {file} cannot be opened on {socket.gethostname()}: {why}.") from error
    return decode(content)


def decode(content: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Upright 8-bit RGB. Alpha is dropped, as training pipelines drop it, and 16 bits keep their top 8."""
    try:
        if is_dicom(content):
            return open_dicom(content, partial(_check_size, max_pixels)).convert("RGB")
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        _check_size(max_pixels, *image.size)
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16") or (upright.mode, image.format) == ("I", "PPM"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))  # Pillow would clip them to white
            if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # a TIFF in which 0 is white
                upright = ImageOps.invert(upright)
        elif upright.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        return (upright.convert("RGBA") if "transparency" in upright.info else upright).convert("RGB")
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in a known format ({', '.join(_FORMATS)}, DICOM)") from error
    except Image.DecompressionBombError as error:
        raise OversizedImageError(f"it is over the limit of {max_pixels:,} pixels") from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, Pillow's decoders and its EXIF code raise a dozen kinds
        raise UnreadableImageError(first_line(error)) from error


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
