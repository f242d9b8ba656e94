"""From files to pixels, a block of images at a time. It needs no Ray or pyarrow, so a bare GPU can time it."""

from __future__ import annotations

import json
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.properties import MEASURES, Reduced, measure_all
from ladder_ray.data.headers import FIELDS, header_codes
from ladder_ray.data.images import UnreadableImageError, fetch, is_plain_jpeg, read_image
from ladder_ray.models.preprocessing import Preprocessing

if TYPE_CHECKING:
    from ladder_ray.core.location import Location

GPU_THREADS = 3  # one keeps the GPU at work while others take in the next block, and write the last one's shards
Block = dict[str, Any]  # an array for each name, with a row for each image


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
        examined = _Examined(count)
        for at, path in enumerate(block["path"]):
            content = fetch(self.root / path)
            if (image := examined.decode(at, self.root / path, content, self.decoding)) is not None:
                for one, crop in crops.items():
                    cropped[one][at] = crop(image)
        pixels = {f"pixels{at}": cropped[one] for at, one in enumerate(self.preprocessings)}
        return block | pixels | examined.columns()


@dataclass(frozen=True)
class Fetch:
    """Stands in for `Decode` where the GPU decodes. It adds each `file`'s bytes in place of the pixels.

    A `plain` JPEG is left for the GPU to decode and to measure. Any other file is checked and measured here.
    """

    root: Location
    decoding: Decoding = USUAL_DECODING

    def __call__(self, block: Block) -> Block:
        count = len(block["path"])
        files, plain, examined = np.full(count, b"", dtype=object), np.zeros(count, bool), _Examined(count)
        for at, path in enumerate(block["path"]):
            content = fetch(self.root / path)
            if self.decoding.channels == 3 and is_plain_jpeg(content):
                files[at], plain[at], examined.headers[at] = content, True, header_codes(content)
            elif examined.decode(at, self.root / path, content, self.decoding) is not None:
                files[at] = content
        fetched = {"file": files, "plain": plain, "decoding": np.full(count, json.dumps(astuple(self.decoding)))}
        return block | fetched | examined.columns()


class _Examined:
    """What is known of a block's images, apart from their pixels."""

    def __init__(self, count: int) -> None:
        self.headers = np.zeros((count, len(FIELDS)), np.float32)
        self._problems, self._reduced = np.full(count, "", dtype=object), dict[int, Reduced]()

    def decode(self, at: int, file: Location, content: bytes, decoding: Decoding) -> Image.Image | None:
        try:
            image = read_image(file, content, decoding)
        except UnreadableImageError as error:
            self._problems[at] = str(error)
            return None
        self._reduced[at], self.headers[at] = Reduced.of(image), header_codes(content)
        return image

    def columns(self) -> Block:
        properties = np.zeros((len(self.headers), MEASURES), np.float32)
        properties[list(self._reduced)] = measure_all(list(self._reduced.values()))
        return {"properties": properties, "header": self.headers, "problem": self._problems}
