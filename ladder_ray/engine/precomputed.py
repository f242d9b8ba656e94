"""Precomputed features, stored as if a model had made them. Nothing is measured, so every property is 0."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES
from ladder_ray.core.protocols import Executor
from ladder_ray.data.precomputed import Part, Precomputed
from ladder_ray.data.strings import Strings, as_strings
from ladder_ray.data.table import Table
from ladder_ray.run.shards import Shard, Shards, open_shard, shard_name, write_shard
from ladder_ray.run.stages import stage_folder


@dataclass(frozen=True)
class _Stored:
    shard: Shard
    places: Ints  # of the batch's rows in it


def store_features(
    table: Table, precomputed: Precomputed, parts: Sequence[Part], stages: Location, executor: Executor
) -> tuple[Table, Shards]:
    """The table with each row's fingerprint, which is that of its numbers, and their shards."""
    folder, ends = stage_folder(stages, "features", precomputed), np.cumsum([len(part.rows) for part in parts])
    ranks = np.split(table.labels + table.is_test * (table.labels.max() + 1), ends[:-1])
    stored = executor(partial(_store, precomputed, folder), [*zip(parts, ranks, strict=True)])
    found = [one for some in stored for one in some]
    fingerprints = Strings(pa.concat_arrays([as_strings(one.shard.images).take(one.places) for one in found]))
    return replace(table, fingerprints=fingerprints), Shards(folder, fingerprints, tuple(one.shard for one in found))


def _store(precomputed: Precomputed, folder: Location, item: tuple[Part, Ints]) -> list[_Stored]:
    """Each shard is sorted by split and class, so a class is quick to read however the table was shuffled."""
    (part, ranks), found = item, []
    for vectors in precomputed.read(part):
        order, ranks = np.argsort(ranks[: len(vectors)], kind="stable"), ranks[len(vectors) :]
        images = np.array([digest(vector.tobytes()) for vector in vectors], object)
        shard = open_shard(folder, shard_name(images))
        if shard is None:
            columns = {"vector": vectors[order], "properties": np.zeros((len(order), MEASURES))}
            shard = write_shard(folder, images[order], np.full(len(order), "", object), columns)
        places = {image: place for place, image in enumerate(shard.images)}
        found.append(_Stored(shard, np.array([places[image] for image in images])))
    return found


def fingerprints_of(precomputed: Precomputed, part: Part) -> list[str]:
    """The fingerprints of some train rows. An audit does not need their features, so those may be missing."""
    found = list[str]()
    with suppress(InputError):
        for vectors in precomputed.read(part):
            found += (digest(vector.tobytes()) for vector in vectors)
    return found
