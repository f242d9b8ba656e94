"""The one image decoder, which the audit, the report and prediction all use."""

import io
import posixpath
import socket

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import MAX_PIXELS

MAX_ASPECT = 200  # resizing by the short side would make a thinner image enormous
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


class OversizedImageError(UnreadableImageError):
    pass


def find_images(folder: Location) -> list[str]:
    """The image files under a folder, relative to it, without hidden files and archive litter."""
    return [
        path
        for path in folder.files()
        if posixpath.splitext(path)[1].lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.split("/"))
    ]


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
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise OversizedImageError(f"{image.width} x {image.height} is over the limit of {max_pixels:,} pixels")
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise UnreadableImageError(f"{image.width} x {image.height} is thinner than the limit of 1 to {MAX_ASPECT}")
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would clip these to white
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        elif upright.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        return (upright.convert("RGBA") if "transparency" in upright.info else upright).convert("RGB")
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in a known format ({', '.join(_FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise OversizedImageError(f"it is over the limit of {max_pixels:,} pixels") from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, Pillow's decoders and its EXIF code raise a dozen kinds
        raise UnreadableImageError(first_line(error)) from error


def jpeg(image: Image.Image, side: int) -> bytes:
    """A JPEG no larger than `side` either way."""
    small = image.copy()
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
