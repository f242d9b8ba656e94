"""The one image decoder, which the audit, the report and prediction all use."""

import io
import posixpath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ladder_ray.core.errors import first_line
from ladder_ray.core.location import Location

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")


class UnreadableImageError(Exception):
    """One image cannot be used. The message says why."""


def find_images(folder: Location) -> list[str]:
    """The image files under a folder, relative to it, without hidden files and archive litter."""
    return [
        path
        for path in folder.files()
        if posixpath.splitext(path)[1].lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.split("/"))
    ]


def read_image(file: Location) -> Image.Image:
    try:
        return decode(file.read())
    except (FileNotFoundError, PermissionError) as error:  # other faults of a store are for Ray to retry
        raise UnreadableImageError(first_line(error)) from error


def decode(content: bytes) -> Image.Image:
    """Upright 8-bit RGB. Alpha is dropped, as training pipelines drop it, and 16 bits keep their top 8."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would clip these to white
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        elif upright.mode in ("I", "F"):
            raise UnreadableImageError("its pixels are 32-bit and have no set range; save it with 8 or 16 bits")
        return (upright.convert("RGBA") if "transparency" in upright.info else upright).convert("RGB")
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in a known format ({', '.join(_FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(first_line(error)) from error


def jpeg(image: Image.Image, side: int) -> bytes:
    """A JPEG no larger than `side` either way."""
    small = image.copy()
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
