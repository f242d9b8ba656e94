"""What extraction does to one block of images. These are plain callables: they run, and are tested, without Ray."""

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
class Decode:
    """Columns `row` and `path` -> `row`, `pixels`, `properties` and `problem`, which is empty for a good image."""

    root: Location
    view: View

    def __call__(self, block: Block) -> Block:
        count, crop = len(block["row"]), self.view.cropper()
        pixels = np.zeros((count, *self.view.input_size), np.uint8)
        properties = np.zeros((count, MEASURES), np.float32)
        problems = np.full(count, "", dtype=object)
        for at, path in enumerate(block["path"]):
            try:
                image = read_image(self.root / path)
            except UnreadableImageError as error:
                problems[at] = str(error)
            else:
                pixels[at], properties[at] = crop(image), measure(image)
        return {"row": block["row"], "pixels": pixels, "properties": properties, "problem": problems}


def embed_block(model: ImageModel, block: Block, batch_size: int) -> tuple[Floats, Texts]:
    """A decoded block's vectors, and each image's problem."""
    batches = chunks(len(block["row"]), batch_size)
    vectors = np.concatenate([model.embed_images(block["pixels"][batch]) for batch in batches])
    return vectors, np.where(np.isfinite(vectors).all(axis=1), block["problem"], "the model's output is not finite")


@dataclass(frozen=True)
class Embed:
    """A decoded block -> a shard with columns `vector` and `properties`."""

    model: ImageModel
    folder: Location
    batch_size: int

    def __call__(self, block: Block) -> Shard:
        vectors, problems = embed_block(self.model, block, self.batch_size)
        good = problems == ""
        return write_shard(
            self.folder,
            f"{block['row'][0]:09}.parquet",
            block["row"][good],
            {"vector": vectors[good], "properties": block["properties"][good]},
            dict(zip(block["row"][~good].tolist(), problems[~good].tolist(), strict=True)),
        )
