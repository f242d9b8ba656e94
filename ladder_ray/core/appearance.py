"""What is kept of each image's pixels for the search for confounders. No trained network has a part in it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ladder_ray.core.arrays import Floats, Ints

SIDE = 64  # of a thumbnail, in which a mark of 1/30 of the image's side still covers whole pixels
BANDS = 8  # of spatial frequency, equally wide, up to the highest that the classifier's input can hold
FLOOR = 0.2  # grey levels that are added before a logarithm, since anything fainter is rounding


@dataclass(frozen=True)
class Appearance:
    """Images as the classifier is given them, after its resizing and cropping."""

    thumbnails: NDArray[np.uint8]  # (n, 3, SIDE, SIDE)
    texture: (
        Floats  # (n, statistics), at the input's full size. The first `BANDS` are the logs of the bands' amplitudes
    )
    # Of the file. An edited image has none.
    dimensions: Floats = field(default_factory=lambda: np.empty((0, 2)))  # (n, 2): its size and its shape
    headers: Floats = field(default_factory=lambda: np.empty((0, 0)))  # (n, fields): a code for each value

    def __len__(self) -> int:
        return len(self.texture)

    def take(self, at: Ints) -> "Appearance":
        return Appearance(*(values[at] if len(values) else values for values in vars(self).values()))

    def vectors(self) -> Floats:
        """One row of numbers for each image, as a shard holds it. A float32 holds a pixel's 24 bits exactly."""
        red, green, blue = np.moveaxis(self.thumbnails.reshape(len(self), 3, -1).astype(np.int32), 1, 0)
        return np.hstack([red << 16 | green << 8 | blue, self.texture], dtype=np.float32)

    @classmethod
    def of_vectors(cls, vectors: Floats, *of_files: Floats) -> Self:
        packed = vectors[:, : SIDE**2].astype(np.int32).reshape(-1, SIDE, SIDE)
        channels = [(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)]
        return cls(np.stack(channels, axis=1), vectors[:, SIDE**2 :].copy(), *of_files)
