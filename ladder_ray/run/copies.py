"""Finding the copies among images: the same bytes, the same pixels, or the same picture resized or saved again."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
from PIL import Image

from ladder_ray.core.arrays import Bools, Ints, chunks, rows_by
from ladder_ray.core.copies import SIDE, SKETCH_WIDTH, SketchIndex, nearly_equal, same_picture, sketch
from ladder_ray.core.crops import cropped_sketches, is_cropped
from ladder_ray.core.decoding import Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import Executor, serial_map
from ladder_ray.core.splits import components
from ladder_ray.data.batches import Batch, file_batches, in_threads
from ladder_ray.data.images import MissingDecoderError, UnreadableImageError, decoder_required, fetch, reduced
from ladder_ray.data.table import Table
from ladder_ray.run.fingerprints import load_or_compute
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

REVISION = 2
_SKETCHED_FROM = 32  # pixels a side
_TASKS = 64  # whose results are held, and stored, together
_DECODERS = threading.Semaphore(min(os.cpu_count() or 1, 8))  # a decoded scan may take a gigabyte
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Sketched:
    fingerprints: list[str]
    pixels: list[str]  # hashes of the reduced images, or "" for those that cannot be read
    sketches: Ints  # (n, SKETCH_WIDTH)

    def take(self, rows: Ints) -> "Sketched":
        return Sketched(
            [self.fingerprints[row] for row in rows], [self.pixels[row] for row in rows], self.sketches[rows]
        )

    @property
    def readable(self) -> Ints:
        return np.flatnonzero(np.array(self.pixels, object) != "")


def copy_numbers(table: Table, executor: Executor = serial_map, stages: Location | None = None) -> Ints:
    """A number that the copies of one image share. `stages` keeps the work for the next time."""
    return KnownImages.of(table, executor, stages).copy_numbers()


def copies_of(table: Table, known: Table, run: RunFolder, executor: Executor = serial_map) -> tuple[Bools, int]:
    """Which of the table's images are those of a run, and how many of the run's files are gone. Nothing is written.

    An image that is gone is known by its bytes, and by its sketch if the run kept that.
    """
    present = np.array([entry.is_file for entry in known.root.infos(list(known.paths))], bool)
    sketched = _sketches(known, executor, run.stages, present, keep=False)
    batches = file_batches(table.root, table.paths[:], np.arange(len(table)))
    pairs = KnownImages(known, sketched, present, executor, None).found_in(batches)
    return np.isin(np.arange(len(table)), pairs[:, 0]), int((~present).sum())


class KnownImages:
    """A table's images, indexed so that other images can be looked up in them."""

    with_crops = False  # whether a slightly cropped image counts as a copy too, which takes several times as long

    def __init__(
        self, table: Table, sketched: Sketched, present: Bools, executor: Executor, stages: Location | None
    ) -> None:
        self._table, self._sketched, self._present = table, sketched, present
        self._executor, self._stages = executor, stages
        self._by_bytes, self._by_pixels = _first_rows(sketched.fingerprints), _first_rows(sketched.pixels)
        self._readable = sketched.readable
        self._index = SketchIndex(sketched.sketches[self._readable]) if len(self._readable) else None

    @classmethod
    def of(cls, table: Table, executor: Executor, stages: Location | None) -> "KnownImages":
        present = np.ones(len(table), bool)
        return cls(table, _sketches(table, executor, stages, present, keep=True), present, executor, stages)

    def copy_numbers(self) -> Ints:
        table, rows = self._table, np.arange(len(self._table))
        firsts = np.array([self._by_bytes[fingerprint] for fingerprint in table.fingerprints], int)
        distinct = rows[firsts == rows]
        batches = file_batches(table.root, table.paths[distinct], distinct)
        near = self._near(batches, [self._sketched.take(batch.rows) for batch in batches if batch.rows is not None])
        return components(np.vstack([np.column_stack([rows, firsts]), near]), len(table))

    def found_in(self, batches: Sequence[Batch]) -> Ints:
        """Each copy's row in the batches' own table, or -1, with a row of the known table. -> (pairs, 2)

        Of known images that are copies of each other, not all need be listed.
        """
        pairs, decoding = [np.empty((0, 2), int)], self._table.decoding
        for part in (batches[at] for at in chunks(len(batches), _TASKS)):
            keys = [batch.stamp for batch in part] if self._stages else part
            sketched = self._cached("sketches", Sketched, partial(_sketch_batch, decoding), part, keys)
            for batch, images in zip(part, sketched, strict=True):
                pairs.append(_by_row(batch, _equal(images.fingerprints, self._by_bytes)))
            pairs.append(self._near(part, sketched))
        return np.vstack(pairs)

    def _near(self, batches: Sequence[Batch], sketched: Sequence[Sketched]) -> Ints:
        table, tasks, keys, found = self._table, list[_Comparison](), list[object](), [np.empty((0, 2), int)]
        for batch, images in zip(batches, sketched, strict=True):
            pairs = self._candidates(images)
            gone, pairs = pairs[~self._present[pairs[:, 1]]], pairs[self._present[pairs[:, 1]]]
            found.append(
                _by_row(batch, gone[nearly_equal(images.sketches[gone[:, 0]], self._sketched.sketches[gone[:, 1]])])
            )
            if len(pairs):
                tasks.append(_Comparison(batch, pairs, [table.root / path for path in table.paths[pairs[:, 1]]]))
                keys.append(([images.fingerprints[place] for place in pairs[:, 0]], table.fingerprints[pairs[:, 1]]))
        verdicts = self._cached(
            "crops" if self.with_crops else "verdicts",
            list[bool],
            partial(_compare, table.decoding, self.with_crops),
            tasks,
            keys,
        )
        return np.vstack(
            [*found, *(_by_row(task.batch, task.pairs[same]) for task, same in zip(tasks, verdicts, strict=True))]
        )

    def _candidates(self, images: Sketched) -> Ints:
        """Places among the images, in order, with known rows that may be the same picture in another file."""
        pairs, readable = _equal(images.pixels, self._by_pixels), images.readable
        if self._index and len(readable):
            sketches = images.sketches[readable]
            cropped = [self._index.nearest_others(cropped_sketches(sketches), sketches)] if self.with_crops else []
            places, near = np.vstack([self._index.pairs(sketches), *cropped]).T
            pairs = np.unique(np.vstack([pairs, np.column_stack([readable[places], self._readable[near]])]), axis=0)
        fingerprints = np.array(images.fingerprints, object)
        return np.asarray(pairs[fingerprints[pairs[:, 0]] != self._table.fingerprints[pairs[:, 1]]])

    def _cached(
        self, name: str, kind: type[U], compute: Callable[[T], U], tasks: Sequence[T], keys: Sequence[object]
    ) -> list[U]:
        if self._stages is None:
            return self._executor(compute, tasks)
        folder, decoding = self._stages / "copies", self._table.decoding
        return load_or_compute(
            [Stage(folder, name, kind, REVISION, decoding, key) for key in keys], compute, tasks, self._executor
        )


class KnownWithCrops(KnownImages):
    with_crops = True


@dataclass(frozen=True)
class _Comparison:
    batch: Batch
    pairs: Ints  # (n, 2): places in the batch, in order, and known rows
    files: Sequence[Location]  # of those rows


def _sketches(table: Table, executor: Executor, stages: Location | None, present: Bools, *, keep: bool) -> Sketched:
    """A run stores the sketches by fingerprint, in numbered parts, and each audit adds those that it lacks."""

    def stage(number: int) -> Stage[Sketched] | None:
        return Stage(stages / "copies", "known", Sketched, REVISION, table.decoding, number) if stages else None

    parts = list[Sketched]()
    while (stored := stage(len(parts))) and (part := stored.load()):
        parts.append(part)
    fingerprints = pd.Series(table.fingerprints[:])
    lacking = ~fingerprints.isin({name for part in parts for name in part.fingerprints}) & ~fingerprints.duplicated()
    rows = np.flatnonzero(lacking & present)
    batches = file_batches(table.root, table.paths[rows], rows)
    for some in chunks(len(batches), _TASKS):
        part = _joined(executor(partial(_sketch_batch, table.decoding), batches[some]))
        if keep and (stored := stage(len(parts))):
            stored.commit(part)
        parts.append(part)
    known = _joined([*parts, Sketched([""], [""], np.zeros((1, SKETCH_WIDTH), np.uint8))])  # the last, for any other
    places = _first_rows(known.fingerprints)
    found = known.take(np.array([places.get(name, -1) for name in table.fingerprints], int))
    return Sketched(list(table.fingerprints), found.pixels, found.sketches)


def _joined(parts: Sequence[Sketched]) -> Sketched:
    return Sketched(
        [name for part in parts for name in part.fingerprints],
        [name for part in parts for name in part.pixels],
        np.vstack([np.empty((0, SKETCH_WIDTH), np.uint8), *(part.sketches for part in parts)]),
    )


def _first_rows(hashes: Sequence[str]) -> dict[str, int]:
    return {name: row for row, name in reversed(list(enumerate(hashes))) if name}


def _equal(hashes: Sequence[str], known: dict[str, int]) -> Ints:
    return np.array([(place, known[name]) for place, name in enumerate(hashes) if name in known], int).reshape(-1, 2)


def _by_row(batch: Batch, pairs: Ints) -> Ints:
    return np.column_stack([np.full(len(pairs), -1) if batch.rows is None else batch.rows[pairs[:, 0]], pairs[:, 1]])


def _sketch_batch(decoding: Decoding, batch: Batch) -> Sketched:
    def sketched(item: tuple[int, bytes]) -> Sketched:
        place, content = item
        with decoder_required(batch.name(place)):
            image = _reduced(content, _SKETCHED_FROM, decoding)
        if image is None:
            return Sketched([digest(content)], [""], np.zeros((1, SKETCH_WIDTH), np.uint8))
        return Sketched([digest(content)], [digest(image.tobytes())], sketch(image)[None])

    return _joined(list(in_threads(sketched, enumerate(batch.contents()))))


def _compare(decoding: Decoding, with_crops: bool, task: _Comparison) -> list[bool]:
    def is_same(image: Image.Image, other: Image.Image) -> bool:
        return same_picture(image, other) or (with_crops and is_cropped(image, other))

    def verdicts(item: tuple[bytes, Ints]) -> list[bool]:
        image = _reduced(item[0], SIDE, decoding)
        others = (_reduced(fetch(task.files[pair]), SIDE, decoding) for pair in item[1])
        return [image is not None and other is not None and is_same(image, other) for other in others]

    places = task.pairs[:, 0]
    items = zip(task.batch.contents(np.unique(places)), rows_by(places), strict=True)
    return [same for some in in_threads(verdicts, items) for same in some]


def _reduced(content: bytes, side: int, decoding: Decoding) -> Image.Image | None:
    try:
        with _DECODERS:
            return reduced(content, side, decoding)
    except MissingDecoderError:
        raise
    except UnreadableImageError:
        return None
