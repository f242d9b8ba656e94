"""From a block of images to its shards. This is a plain callable: it runs, and is tested, without Ray."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from ladder_ray.core.arrays import Floats
from ladder_ray.core.location import Location
from ladder_ray.engine.decoding import Block
from ladder_ray.engine.gpu_decoding import GpuDecode
from ladder_ray.models.preprocessing import Pixels, Preprocessing
from ladder_ray.models.running import ImageModel
from ladder_ray.run.shards import Shard, open_shard, shard_name, write_shard

NOT_FINITE = "the model's output is not finite"
WORTH_COMPILING = 900.0  # seconds of work left, from which the minute that `torch.compile` takes is likely to pay


class ModelSource(Protocol):
    def build(self) -> ImageModel: ...


@dataclass(frozen=True)
class Job:
    """One model's part in a pass over the images."""

    source: ModelSource
    preprocessing: Preprocessing
    folder: Location  # for its shards
    half_precision: bool = False  # whether it may run at half precision
    loaded: Callable[[], ImageModel] | None = None  # the same model, if the driver keeps one at that precision

    def model(self) -> ImageModel:
        if self.loaded:
            return self.loaded()
        model = self.source.build()
        if self.half_precision:
            model.lower_precision()
        return model


@dataclass(frozen=True)
class ExtractionOptions:
    batch_size: int
    compile_over: float = WORTH_COMPILING  # seconds of work for one model on one actor
    gpu_decoding: bool = False  # where there are GPUs
    in_driver_under: float = 0.0  # seconds of work left, under which no actors are started for it


class Embed:
    """Runs the models on a block, and returns each job's shard by the job's number.

    The block comes from `Decode` or `Fetch`. Its column `image` holds the fingerprints, and `wanted0`, `wanted1`, ...
    say which images each job needs. Threads may call it at once: they take turns at the models, and overlap otherwise.
    """

    def __init__(self, jobs: Sequence[Job], options: ExtractionOptions, expected: Sequence[float]) -> None:
        """`expected` is about how many images each model will be given."""
        self._jobs, self._options, self._lock = jobs, options, threading.Lock()
        self._models, self._expected = [job.model() for job in jobs], dict(enumerate(expected))
        self._warm = set[int]()
        self._decode = None
        if options.gpu_decoding:
            self._decode = GpuDecode(self._models[0].device, [job.preprocessing for job in jobs], options.batch_size)

    def __call__(self, block: Block) -> dict[int, Shard]:
        shards = dict[int, Shard]()
        for number, job in enumerate(self._jobs):
            wanted = block[f"wanted{number}"]
            if not wanted.any():
                continue
            images = block["image"][wanted].astype(object)
            shard = open_shard(job.folder, shard_name(images))  # a worker may have died between writing and saying so
            if shard is None:
                if self._decode and "pixels0" not in block:
                    block = self._decode(block)
                with self._lock:
                    pixels = block[f"pixels{number}"]
                    vectors = self._embed(number, pixels if wanted.all() else pixels[wanted.copy()])
                problems = block["problem"][wanted]
                problems = np.where(np.isfinite(vectors).all(axis=1) | (problems != ""), problems, NOT_FINITE)
                columns = {"vector": vectors, **{name: block[name][wanted] for name in ("properties", "header")}}
                shard = write_shard(job.folder, images, problems, columns)
            shards[number] = shard
        return shards

    def _embed(self, number: int, pixels: Pixels | torch.Tensor) -> Floats:
        """Also decides whether to compile the model, by the time of its second block, since the first warms it up."""
        model, size, start = self._models[number], self._options.batch_size, time.monotonic()
        vectors = model.embed_images(pixels, size)
        if number in self._warm and len(pixels) >= size:
            left = self._expected.pop(number, 0) / len(pixels) * (time.monotonic() - start)
            if left > self._options.compile_over:
                model.compile(pixels[:size])
        self._warm.add(number)
        return vectors
