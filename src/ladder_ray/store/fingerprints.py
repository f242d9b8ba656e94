"""Hashes of the images' content. A run keeps them under the files' stamps, so an unchanged file is read once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ladder_ray.core.arrays import Ints, chunks
from ladder_ray.core.decoding import FULL_DEPTH, Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.protocols import Executor
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.images import bits_in_use, fetch
from ladder_ray.data.listing import Archive
from ladder_ray.data.table import Table
from ladder_ray.store.stages import Stage

MANY_FILES = 20_000  # with fewer, or on one machine, starting workers to read them costs more than it saves
_FILES = 1024  # in one task
_USUAL_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)  # of cameras and scanners
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Scanned:
    fingerprint: str
    bits: int  # that its highest value takes, if it is a 16-bit image; else 0


def with_fingerprints(table: Table, stages: Location, executor: Executor, stated: DataSettings | Decoding) -> Table:
    """With its images' fingerprints and their decoding. An unstated depth is the least usual one that holds them."""
    found = scan(table.root, table.paths.tolist(), stages, executor)
    most = max(one.bits for one in found) or FULL_DEPTH
    depth = stated.bit_depth or next(depth for depth in _USUAL_DEPTHS if depth >= most)
    decoding = Decoding(bit_depth=depth, window=stated.window, frame=stated.frame, upright=stated.upright)
    return replace(table, fingerprints=np.array([one.fingerprint for one in found], object), decoding=decoding)


def scan(root: Location, paths: Sequence[str], stages: Location, executor: Executor) -> list[Scanned]:
    stamps, parts = root.stamps(paths), list(chunks(len(paths), _FILES))
    kept = [Stage(stages / "fingerprints", "files", list[Scanned], repr(stamps[at])) for at in parts]
    return _load_or_compute(kept, partial(_scanned, root), [paths[at] for at in parts], executor)


def scan_archives(archives: Sequence[tuple[Archive, Ints | None]], stages: Location, executor: Executor) -> set[str]:
    """The fingerprints of the images at some places in each archive, or at all of them."""
    kept = [Stage(stages / "fingerprints", "archive", list[str], *one.stamp, places) for one, places in archives]
    return set(_load_or_compute(kept, _archive_fingerprints, archives, executor))


def _load_or_compute(
    kept: Sequence[Stage[list[_Result]]],
    compute: Callable[[_Task], list[_Result]],
    tasks: Sequence[_Task],
    executor: Executor,
) -> list[_Result]:
    """Join the tasks' results. Each task has a stage, and runs only if that has not been committed."""
    found = concurrently(Stage.load, kept)
    lacking = [at for at, known in enumerate(found) if known is None]
    for at, fresh in zip(lacking, executor(compute, [tasks[at] for at in lacking]), strict=True):
        found[at] = kept[at].commit(fresh)
    return [one for known in found for one in known or ()]


def _scanned(root: Location, paths: Sequence[str]) -> list[Scanned]:
    def read(path: str) -> Scanned:
        content = fetch(root / path)
        return Scanned(digest(content), bits_in_use(content))

    return concurrently(read, paths)


def _archive_fingerprints(item: tuple[Archive, Ints | None]) -> list[str]:
    archive, wanted = item[0], None if item[1] is None else set(item[1].tolist())
    return [digest(content) for at, content in enumerate(archive.images()) if wanted is None or at in wanted]
