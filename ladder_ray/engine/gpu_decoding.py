"""The rest of decoding after `Fetch`, on a GPU. It has a stream of its own, so that the network need not wait."""

import json
import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ladder_ray.core.arrays import Floats, chunks
from ladder_ray.core.decoding import Decoding
from ladder_ray.core.properties import COARSE, SIDE, TILES, Reduced, by_shape, measure, measure_batch
from ladder_ray.data.images import UnreadableImageError, decode
from ladder_ray.engine.decoding import Block
from ladder_ray.models.preprocessing import Preprocessing, as_bytes


class GpuDecode:
    """Gives a fetched block the columns that `Decode` would have, with the pixels on the device."""

    def __init__(self, device: torch.device, preprocessings: Sequence[Preprocessing], batch_size: int) -> None:
        self._device, self._preprocessings, self._batch_size = device, preprocessings, batch_size
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._lock = threading.Lock()

    def __call__(self, block: Block) -> Block:
        block = block | {name: block[name].copy() for name in ("properties", "header")}
        block["problem"] = block["problem"].astype(object)
        good = np.flatnonzero(block["problem"] == "")
        with self._lock, torch.cuda.stream(self._stream), torch.inference_mode():
            shapes = {one: (len(block["file"]), *one.input_size) for one in self._preprocessings}
            pixels = {one: torch.zeros(shape, dtype=torch.uint8, device=self._device) for one, shape in shapes.items()}
            for rows in (good[at] for at in chunks(len(good), self._batch_size)):
                plain = rows[block["plain"][rows]]
                done = self._on_device(block, plain, pixels) if len(plain) else False
                for row in np.setdiff1d(rows, plain) if done else rows:
                    _by_pillow(block, row, pixels)
            if self._stream:
                self._stream.synchronize()
        return block | {f"pixels{at}": pixels[one] for at, one in enumerate(self._preprocessings)}

    def _on_device(self, block: Block, rows: np.ndarray, pixels: dict[Preprocessing, Tensor]) -> bool:
        """False if the device's decoder refuses one of the files."""
        from torchcodec.decoders import decode_jpeg

        try:
            images = decode_jpeg(block["file"][rows].tolist(), device=self._device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return False
        small, crops = [], {one: list[Tensor]() for one in pixels}
        for image in (decoded.float() for decoded in images):
            small.append(_averaged(image, min(image.shape[1], SIDE), min(image.shape[2], SIDE)))
            for one, cropped in crops.items():
                cropped.append(one.crop(image))
        for one, cropped in crops.items():
            pixels[one][rows] = as_bytes(torch.stack(cropped)).to(self._device)
        block["properties"][rows] = _measured(small, np.array([image.shape[:0:-1] for image in images]))
        return True


def _by_pillow(block: Block, row: int, pixels: dict[Preprocessing, Tensor]) -> None:
    try:
        image = decode(block["file"][row], decoding=Decoding(*json.loads(block["decoding"][row])))
    except UnreadableImageError as error:
        block["problem"][row], block["header"][row] = str(error), 0
        return
    if block["plain"][row]:
        block["properties"][row] = measure(image)
    for one, cropped in pixels.items():
        cropped[row] = one.crop(image)


def _measured(small: Sequence[Tensor], sizes: np.ndarray) -> Floats:
    """`sizes` are the images' own widths and heights. -> (n, measures)"""
    found, order = [], []
    for rows in by_shape(small).values():
        batch = torch.stack([small[row] for row in rows]).round_()
        coarse, tiles = (_averaged(batch, side, side).round_() for side in (COARSE, TILES))
        size = torch.tensor(sizes[rows], dtype=torch.float32, device=batch.device)
        found.append(measure_batch(Reduced(batch, coarse, tiles, size), torch))
        order += rows
    return np.asarray(torch.cat(found).cpu().numpy()[np.argsort(order)])


def _averaged(images: Tensor, height: int, width: int) -> Tensor:
    """Resize over boxes. (..., any, any) -> (..., height, width)"""
    return _boxes(images.shape[-2], height, images.device) @ (images @ _boxes(images.shape[-1], width, images.device).T)


@lru_cache(4096)
def _boxes(before: int, after: int, device: torch.device) -> Tensor:
    """The weights of Pillow's box filter. -> (after, before)"""
    centres = (torch.arange(after, dtype=torch.float64)[:, None] + 0.5) * before / after
    offsets = (torch.arange(before) + 0.5 - centres) / max(before / after, 1)
    inside = ((offsets > -0.5) & (offsets <= 0.5)).float()
    return (inside / inside.sum(dim=1, keepdim=True)).to(device)
