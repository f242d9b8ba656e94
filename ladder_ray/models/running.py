"""Running a model over pixels: bytes go to the device, and are normalised there a batch at a time."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ladder_ray.core.arrays import Floats, chunks
from ladder_ray.core.devices import may_use_gpus
from ladder_ray.core.errors import first_line
from ladder_ray.models.preprocessing import Pixels, Preprocessing


def best_device() -> torch.device:
    """The one judge of whether CUDA works here. NVML also counts GPUs whose driver is too old for this PyTorch."""
    return torch.device("cuda" if may_use_gpus() and torch.cuda.is_available() else "cpu")


def has_bfloat16() -> bool:
    return any(torch.cpu.get_capabilities().get(one) for one in ("avx512_bf16", "amx_bf16"))


def agree(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    """Whether two batches of vectors differ by no more than rounding would make them."""
    return bool(((first - second).flatten(1).norm(dim=1) < tolerance * first.flatten(1).norm(dim=1)).all())


class ImageModel(ABC):
    """What extraction runs: a classifier gives features, an encoder embeddings."""

    preprocessing: Preprocessing
    device: torch.device
    _half = False
    _compiled: tuple[int, Callable[[Tensor], Tensor]] | None = None  # for batches of one size

    @abstractmethod
    def vectors(self, inputs: Tensor) -> Tensor:
        """Normalised (n, channels, height, width) -> (n, width)"""

    def lower_precision(self) -> None:
        """To 16 bits, where the hardware has them. Emulated, they would be slower."""
        self._half = self.device.type == "cuda" or has_bfloat16()

    def _restore_precision(self) -> None:
        self._half, self._compiled = False, None

    def embed_images(self, pixels: Pixels | Tensor, batch_size: int | None = None) -> Floats:
        """(n, channels, height, width) bytes -> (n, width). Nothing waits for a GPU until every batch is queued."""
        size, compiled = self._compiled or (0, self.vectors)
        batches = (pixels[at] for at in chunks(len(pixels), batch_size or len(pixels)))
        found = [self._run(compiled if len(batch) == size else self.vectors, batch) for batch in batches]
        vectors = np.asarray(torch.cat(found).cpu().numpy())
        if self._half and not np.isfinite(vectors).all():  # some networks overflow 16 bits
            self._restore_precision()
            return self.embed_images(pixels, batch_size)
        return vectors

    def compile(self, batch: Pixels | Tensor) -> bool:
        """For batches of this size, if the machine can and the compiled model gives the same vectors of this one."""
        compiled, plain = torch.compile(self.vectors, dynamic=False), self._run(self.vectors, batch)
        try:
            if not agree(plain, self._run(compiled, batch), 0.1 if self._half else 1e-4):
                raise ValueError("it gives other vectors")
        except Exception as error:  # there may be no C++ compiler, and a user's network can do anything
            warnings.warn(f"The model runs uncompiled: {first_line(error)}", stacklevel=2)
            return False
        self._compiled = (len(batch), compiled)
        return True

    @torch.inference_mode()
    def _run(self, vectors: Callable[[Tensor], Tensor], pixels: Pixels | Tensor) -> Tensor:
        inputs = self.preprocessing.normalise(pixels, self.device)
        with _single_precision(self.device), torch.autocast(self.device.type, enabled=self._half):
            return vectors(inputs).flatten(1).float()


class PixelModel(ImageModel):
    """A model that works on the pixels themselves, in steps that `torch.compile` cannot follow."""

    @abstractmethod
    def of_pixels(self, pixels: Tensor) -> Tensor:
        """(n, channels, height, width) from 0 to 255 -> (n, width)"""

    def vectors(self, inputs: Tensor) -> Tensor:
        return self.of_pixels(self.preprocessing.denormalise(inputs).contiguous())

    def compile(self, batch: Pixels | Tensor) -> bool:
        return False


@contextmanager
def _single_precision(device: torch.device) -> Iterator[None]:
    """cuDNN rounds to TF32 by default, and a program may ask for more rounding, which can change a prediction.

    Only `fp32_precision` is touched, since the older `allow_tf32` raises once a program has set that.
    """
    backends: Any = torch.backends
    on_gpu, on_cpu = (backends.cudnn.conv, backends.cuda.matmul), (backends.mkldnn.conv, backends.mkldnn.matmul)
    operations = on_gpu if device.type == "cuda" else on_cpu
    rounded = [(one, one.fp32_precision) for one in operations if one.fp32_precision not in ("ieee", "none")]
    try:
        for operation, _ in rounded:
            operation.fp32_precision = "ieee"
        yield
    finally:
        for operation, before in rounded:
            operation.fp32_precision = before
