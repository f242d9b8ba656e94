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
from ladder_ray.models.view import ImageModel, View
from ladder_ray.store.shards import Shard, write_shard

Block = dict[str, NDArray[Any]]  # Ray Data's batch: a column for each name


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
    """Columns `row` and `path` -> `row`, `properties`, `problem`, which is empty for a good image, and for each view
    its pixels, as `pixels0`, `pixels1` and so on.
    """

    root: Location
    views: tuple[View, ...]

    def __call__(self, block: Block) -> Block:
        count, crops = len(block["row"]), [view.cropper() for view in self.views]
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
        return {"row": block["row"], **pixels, "properties": properties, "problem": problems}


def embed_block(model: ImageModel, block: Block, batch_size: int, view: int = 0) -> tuple[Floats, Texts]:
    """A decoded block's vectors, and each image's problem."""
    batches = chunks(len(block["row"]), batch_size)
    vectors = np.concatenate([model.embed_images(block[f"pixels{view}"][batch]) for batch in batches])
    return vectors, np.where(np.isfinite(vectors).all(axis=1), block["problem"], "the model's output is not finite")


class Embed:
    """A decoded block -> for each job, a shard with columns `vector` and `properties`."""

    def __init__(self, jobs: Sequence[Job], batch_size: int) -> None:
        self._models = [(job.source.build(), job.folder) for job in jobs]
        self._batch_size = batch_size

    def __call__(self, block: Block) -> Iterator[Shard]:
        for view, (model, folder) in enumerate(self._models):
            vectors, problems = embed_block(model, block, self._batch_size, view)
            good = problems == ""
            yield write_shard(
                folder,
                f"{block['row'][0]:09}.parquet",
                block["row"][good],
                {"vector": vectors[good], "properties": block["properties"][good]},
                dict(zip(block["row"][~good].tolist(), problems[~good].tolist(), strict=True)),
            )
