"""From files to pixels, a block of images at a time. It needs no Ray or pyarrow, so a bare GPU can time it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from ladder_ray.core.arrays import chunks
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.properties import MEASURES, SIDE, measure
from ladder_ray.data.headers import FIELDS, header_codes
from ladder_ray.data.images import UnreadableImageError, decode, fetch, preview, read_image
from ladder_ray.models.preprocessing import Preprocessing

if TYPE_CHECKING:
    from ladder_ray.core.location import Location

Block = dict[str, NDArray[Any]]  # a column for each name, with a row for each image


@dataclass(frozen=True)
class Decode:
    """Decode the files in a block's column `path`, and add these columns.

    `pixels0`, `pixels1`, ...: (n, channels, height, width) bytes for each preprocessing. `properties`: (n, measures).
    `header`: (n, fields). `problem`: why an image could not be read, or an empty string.
    """

    root: Location
    preprocessings: tuple[Preprocessing, ...]
    decoding: Decoding = USUAL_DECODING

    def __call__(self, block: Block) -> Block:
        count, crops = len(block["path"]), {one: one.cropper() for one in self.preprocessings}
        cropped = {one: np.zeros((count, *one.input_size), np.uint8) for one in crops}
        properties, headers, problems = _blank_columns(count)
        for at, path in enumerate(block["path"]):
            content = fetch(self.root / path)
            try:
                image = read_image(self.root / path, content, self.decoding)
            except UnreadableImageError as error:
                problems[at] = str(error)
                continue
            properties[at], headers[at] = measure(image), header_codes(content)
            for one, crop in crops.items():
                cropped[one][at] = crop(image)
        pixels = {f"pixels{at}": cropped[one] for at, one in enumerate(self.preprocessings)}
        return {**block, **pixels, "properties": properties, "header": headers, "problem": problems}


@dataclass(frozen=True)
class Fetch:
    """Stands in for `Decode` where the GPU decodes. It adds each `file`'s bytes in place of the pixels.

    A `plain` JPEG is one that the GPU can decode. It is checked and measured here at a fraction of its size.
    """

    root: Location
    decoding: Decoding = USUAL_DECODING

    def __call__(self, block: Block) -> Block:
        count = len(block["path"])
        files, plain = np.full(count, b"", dtype=object), np.zeros(count, bool)
        properties, headers, problems = _blank_columns(count)
        for at, path in enumerate(block["path"]):
            content = fetch(self.root / path)
            try:
                small = preview(content, SIDE) if self.decoding.channels == 3 else None
                properties[at] = measure(*small or (read_image(self.root / path, content, self.decoding), None))
                files[at], plain[at], headers[at] = content, small is not None, header_codes(content)
            except UnreadableImageError as error:
                problems[at] = str(error)
        fetched = {"file": files, "plain": plain, "decoding": np.full(count, json.dumps(astuple(self.decoding)))}
        return {**block, **fetched, "properties": properties, "header": headers, "problem": problems}


def _blank_columns(count: int) -> tuple[NDArray[Any], ...]:
    numbers = (np.zeros((count, width), np.float32) for width in (MEASURES, len(FIELDS)))
    return *numbers, np.full(count, "", dtype=object)


def decoded_on(
    device: torch.device, block: Block, preprocessings: Sequence[Preprocessing], batch_size: int
) -> list[torch.Tensor]:
    """A fetched block -> each preprocessing's (n, channels, height, width) bytes, zero for an unreadable image."""
    files, good = block["file"], np.flatnonzero(block["problem"] == "")
    found = [torch.zeros((len(files), *one.input_size), dtype=torch.uint8, device=device) for one in preprocessings]
    stated = block["decoding"]
    for rows in (good[at].tolist() for at in chunks(len(good), batch_size)):
        images = _jpegs(device, {row: files[row] for row in rows if block["plain"][row]})
        for row in rows:
            image = images[row] if row in images else decode(files[row], decoding=Decoding(*json.loads(stated[row])))
            for pixels, preprocessing in zip(found, preprocessings, strict=True):
                pixels[row] = preprocessing.crop(image)
    return found


def _jpegs(device: torch.device, files: dict[int, bytes]) -> dict[int, torch.Tensor]:
    """Each file's (3, height, width) bytes; or nothing, if the device's decoder refuses a file that Pillow took."""
    from torchcodec.decoders import decode_jpeg

    try:
        return dict(zip(files, decode_jpeg([*files.values()], device=device), strict=True)) if files else {}
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return {}
