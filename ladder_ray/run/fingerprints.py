"""Hashes of the images' content. A run keeps them under the files' stamps, so an unchanged file is read once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ladder_ray.core.decoding import FULL_DEPTH, REVISION, USUAL_DECODING, Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.protocols import Executor
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.batches import Batch, file_batches, in_threads
from ladder_ray.data.depth import depth_of
from ladder_ray.data.images import Traits, traits
from ladder_ray.data.strings import Strings
from ladder_ray.data.table import Table
from ladder_ray.run.stages import Stage

MANY_FILES = 20_000  # with fewer, or on one machine, starting workers to read them costs more than it saves
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Scanned:
    fingerprint: str
    traits: Traits


def with_fingerprints(
    table: Table, stages: Location, executor: Executor, stated: DataSettings | Decoding, channels: int = 3
) -> Table:
    """With its images' fingerprints and their decoding. From settings, that is decided for a model of `channels`."""
    if isinstance(stated, Decoding):
        decoding = stated
    else:
        decoding = Decoding(window=stated.window, frame=stated.frame, upright=stated.upright, channels=channels)
    found = scan(table.root, table.paths, stages, executor, decoding)
    table = replace(table, fingerprints=Strings.of(file.fingerprint for file in found), decoding=decoding)
    return table if isinstance(stated, Decoding) else _decided(table, [file.traits for file in found], stated)


def scan(
    root: Location, paths: Sequence[str], stages: Location, executor: Executor, decoding: Decoding = USUAL_DECODING
) -> list[Scanned]:
    batches = file_batches(root, np.array(paths, object), np.arange(len(paths)))
    key = (REVISION, decoding.frame, decoding.channels)
    kept = [Stage(stages / "fingerprints", "files", list[Scanned], key, batch.stamp) for batch in batches]
    return [file for part in load_or_compute(kept, partial(_scanned, decoding), batches, executor) for file in part]


def _decided(table: Table, files: Sequence[Traits], stated: DataSettings) -> Table:
    """Settle what the settings leave to the images, and note what a user may not expect."""
    depth, notes = stated.bit_depth or depth_of(files, table.ids[:]), []
    if depth != FULL_DEPTH and not stated.bit_depth:
        notes.append(
            f"The 16-bit images use {depth} bits, so {2**depth - 1:,} was read as white. "
            "If the classifier was trained on another range, set data.bit_depth."
        )
    if count := sum(file.usual_bits <= depth < file.bits for file in files):
        notes.append(f"In {count:,} of the images, a few pixels lie past {depth} bits. Those were read as white.")
    if stated.upright and (count := sum(file.is_turned for file in files)):
        notes.append(
            f"{count:,} of the images {'was' if count == 1 else 'were'} turned upright, as the EXIF orientation says. "
            "If your own loader does not do that, as torchvision's does not, set data.upright=false."
        )
    revision = REVISION if any(file.is_dicom or file.has_frames or file.bits for file in files) else 0
    return replace(table, decoding=replace(table.decoding, bit_depth=depth, revision=revision), notes=tuple(notes))


def load_or_compute(
    kept: Sequence[Stage[_Result]], compute: Callable[[_Task], _Result], tasks: Sequence[_Task], executor: Executor
) -> list[_Result]:
    """The tasks' results. Each task has a stage, and runs only if that has not been committed."""
    found = concurrently(Stage.load, kept)
    lacking = [at for at, known in enumerate(found) if known is None]
    for at, fresh in zip(lacking, executor(compute, [tasks[at] for at in lacking]), strict=True):
        found[at] = kept[at].commit(fresh)
    return [result for result in found if result is not None]


def _scanned(decoding: Decoding, batch: Batch) -> list[Scanned]:
    return list(in_threads(lambda content: Scanned(digest(content), traits(content, decoding)), batch.contents()))
