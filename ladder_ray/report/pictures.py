"""Images as the pages show them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import InputError
from ladder_ray.data.images import UnreadableImageError, jpeg
from ladder_ray.data.table import Table

PER_ROW, SIDE = 8, 192  # pictures, and their pixels: a row fills the page's width, and a page stays a few MB


@dataclass(frozen=True)
class Picture:
    jpeg: bytes
    id: str
    label: str
    predicted: str

    @property
    def right(self) -> bool:
        return self.label == self.predicted


def pictures_of(table: Table, rows: Ints, labels: Iterable[str], answers: Iterable[str]) -> Iterator[Picture]:
    """An image that has gone is left out, and so is a row of features, which has no file."""
    for row, label, answer in zip(rows, labels, answers, strict=True):
        try:
            if table.paths[row]:
                yield Picture(jpeg(table.image(row), SIDE), table.ids[row], label, answer)
        except (InputError, UnreadableImageError):
            continue
