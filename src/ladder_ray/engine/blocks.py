"""What extraction does to one block of images. These are plain callables: they run, and are tested, without Ray."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ladder_ray.core.arrays import Floats, Texts, chunks
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES, measure
from ladder_ray.data.images import UnreadableImageError, read_image
from ladder_ray.models.view import ImageModel, Pixels, View
from ladder_ray.store.shards import Shard, open_shard, shard_name, write_shard

Block = dict[str, NDArray[Any]]  # a column for each name, with a row for each image
NOT_FINITE = "the model's output is not finite"


class ModelSource(Protocol):
    def build(self) -> ImageModel: ...


@dataclass(frozen=True)
class Job:
    """One model's part in a pass over the images."""

    source: ModelSource
    view: View
    folder: Location  # for its shards


@dataclass(frozen=True)
class Decode:
    """To a block with a column `path`, add `properties`, `problem`, which is empty for a good image, and for each view
    its pixels, as `pixels0`, `pixels1` and so on.
    """

    root: Location
    views: tuple[View, ...]

    def __call__(self, block: Block) -> Block:
        count, crops = len(block["path"]), [view.cropper() for view in self.views]
        pixels = {f"pixels{at}": np.zeros((count, *view.input_size), np.uint8) for at, view in enumerate(self.views)}
        properties = np.zeros((count, MEASURES), np.float32)
        problems = np.full(count, "", dtype=object)
        for at, path in enumerate(block["path"]):
            try:
                image = read_image(self.root / path)
            except UnreadableImageError as error:
                problems[at] = str(error)
                continue
            properties[at] = measure(image)
            for column, crop in zip(pixels.values(), crops, strict=True):
                column[at] = crop(image)
        return {**block, **pixels, "properties": properties, "problem": problems}


class Embed:
    """A decoded block, with each image's fingerprint in `image` and whether each job wants it in `wanted0`, `wanted1`
    and so on -> the number and the shard of each job that wants any.
    """

    def __init__(self, jobs: Sequence[Job], batch_size: int) -> None:
        self._models = [(job.source.build(), job.folder) for job in jobs]
        self._batch_size = batch_size

    def __call__(self, block: Block) -> Iterator[tuple[int, Shard]]:
        for number, (model, folder) in enumerate(self._models):
            wanted = block[f"wanted{number}"]
            if not wanted.any():
                continue
            images = block["image"][wanted].astype(object)
            shard = open_shard(folder, shard_name(images))  # a worker may have died between writing it and saying so
            if shard is None:
                vectors, problems = self._embed(model, block[f"pixels{number}"][wanted], block["problem"][wanted])
                columns = {"vector": vectors, "properties": block["properties"][wanted]}
                shard = write_shard(folder, images, problems, columns)
            yield number, shard

    def _embed(self, model: ImageModel, pixels: Pixels, problems: Texts) -> tuple[Floats, Texts]:
        vectors = np.concatenate([model.embed_images(pixels[at]) for at in chunks(len(pixels), self._batch_size)])
        return vectors, np.where(np.isfinite(vectors).all(axis=1) | (problems != ""), problems, NOT_FINITE)
