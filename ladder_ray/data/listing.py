"""What DATA lists, whatever its form, before any column is given a meaning."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.sheet import Sheet

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class LeftOut(NamedTuple):
    what: str  # a file, or a row's id
    why: str  # said of all that share it, and with no path in it: "They have no label"
    expected: bool = False  # as hidden files are, which call for no warning


# The words of the reasons that change when they are said of one file.
_SINGULAR = {
    "They are test images that are copies of val images": "It is a test image that is a copy of a val image",
    "They are copies of train images": "It is a copy of a train image",
    "They are hidden, or are the thumbnails and notes": "It is hidden, or is a thumbnail or a note",
    "Their names are not those of images": "Its name is not that of an image",
    "They are links": "It is a link",
    "They are folders": "It is a folder",
    "They are not shards": "It is not a shard",
    "They are": "It is",
    "They have": "It has",
    "they have": "it has",
    "They": "It",
    " them": " it",
}


def said_of(count: int, why: str) -> str:
    """A `LeftOut.why` in the number that fits."""
    return re.sub("|".join(_SINGULAR), lambda words: _SINGULAR[words[0]], why) if count == 1 else why


@dataclass(frozen=True)
class Archive:
    """A Parquet or tar file that holds the images of the table's next `count` rows."""

    file: Location
    count: int
    images: Callable[[], Iterator[bytes]]
    column: str = ""  # the column that holds the images, since a Parquet file may have several

    @property
    def stamp(self) -> tuple[object, ...]:
        """A cache key that changes whenever the images do."""
        return self.file.parent.stamps([self.file.name]), self.column


@dataclass(frozen=True)
class Listing:
    sheet: Sheet
    root: Location  # of relative paths
    archives: Mapping[str, Sequence[Archive]] = field(default_factory=dict)  # by the column whose images they hold
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the column whose indices they name
    left_out: Sequence[LeftOut] = ()  # the files under DATA that give no row
    # Those under DATA, where it is a folder with a table that may not list them all. As bytes, for any encoding.
    images: pa.Array | None = None
    train_archives: Sequence[Archive] = ()  # of train images alone, whose rows were not listed


def splits_of_files(names: Sequence[str]) -> list[str] | None:
    """From names such as `val/0.tar` or `test-00000-of-00001.parquet`, unless they all tell the same."""
    named = [{SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS} for name in names]
    if not any(named) or all(splits == named[0] for splits in named):
        return None
    if unclear := [name for name, splits in zip(names, named, strict=True) if len(splits) != 1]:
        raise InputError(f"The name of {unclear[0]} does not say if it is train, val or test, and other shards' do.")
    return [splits.pop() for splits in named]
