"""The images that one task reads, whether they are files or lie in an archive."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from ladder_ray.core.arrays import Ints, Texts, chunks
from ladder_ray.core.location import Location, concurrently
from ladder_ray.data.images import fetch
from ladder_ray.data.listing import Archive

_FILES = 1024  # in one task
_AT_ONCE = 32  # files that are held in memory
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class FileBatch:
    root: Location
    paths: Texts
    rows: Ints  # each one's place in its table

    @property
    def stamp(self) -> object:
        """A cache key that changes whenever the images do."""
        return repr(self.root.stamps(self.paths.tolist()))

    def name(self, place: int) -> str:
        return str(self.root / self.paths[place])

    def contents(self, places: Ints | None = None) -> Iterator[bytes]:
        """The files at these ascending places in the batch, or all."""
        paths = self.paths if places is None else self.paths[places]
        for part in chunks(len(paths), _AT_ONCE):
            yield from concurrently(lambda path: fetch(self.root / path), paths[part])


@dataclass(frozen=True)
class ArchiveBatch:
    archive: Archive
    start: int = 0  # the row of the archive's first image
    rows: Ints | None = None  # if None, the batch is the whole archive, whose rows were not listed

    @property
    def stamp(self) -> object:
        return self.archive.stamp, None if self.rows is None else self.rows - self.start

    def name(self, place: int) -> str:
        return f"in {self.archive.file}"

    def contents(self, places: Ints | None = None) -> Iterator[bytes]:
        if self.rows is not None:
            places = (self.rows if places is None else self.rows[places]) - self.start
        wanted = None if places is None else set(places.tolist())
        return (content for place, content in enumerate(self.archive.images()) if wanted is None or place in wanted)


Batch = FileBatch | ArchiveBatch


def file_batches(root: Location, paths: Texts, rows: Ints) -> list[Batch]:
    return [FileBatch(root, paths[part], rows[part]) for part in chunks(len(paths), _FILES)]


def archive_batches(archives: Sequence[Archive], rows: Ints) -> list[Batch]:
    """The archives hold a table's rows one after another, and `rows` ascend."""
    starts = np.cumsum([0, *(archive.count for archive in archives)]).tolist()
    parts = np.split(rows, np.searchsorted(rows, starts[1:]))
    return [ArchiveBatch(*batch) for batch in zip(archives, starts, parts, strict=False) if len(batch[2])]


def in_threads(work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map`, for decoding, with only a few files in memory."""
    remaining = iter(items)
    while some := list(islice(remaining, _AT_ONCE)):
        with warnings.catch_warnings(action="ignore"):  # a decoder changes the filters, which threads cannot restore
            results = concurrently(work, some)
        yield from results
