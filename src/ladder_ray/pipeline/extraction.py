"""The two passes over images: the classifier's over val and test, and the encoder's over a sample of val."""

from collections.abc import Callable, Sequence

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, LadderError, some
from ladder_ray.engine.blocks import ModelSource
from ladder_ray.engine.extract import extract
from ladder_ray.models.view import View
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.shards import Shard, Shards
from ladder_ray.store.stages import Stage


def extract_features(inputs: Inputs) -> Shards:
    """Val is stored class by class, which is how it is read. Labels order the shards but are no part of their key."""
    table, backbone = inputs.table, inputs.classifier.backbone
    val = np.flatnonzero(~table.is_test)
    parts = [val[np.argsort(table.labels[val], kind="stable")], np.flatnonzero(table.is_test)]

    def view() -> View:
        inputs.encoder.load()  # if it will not load, better to know before the long pass
        return backbone.view

    shards = _extracted(inputs, "features", (backbone.fingerprint,), backbone, view, np.arange(len(table)), parts)
    if len(shards.unreadable) > inputs.settings.data.max_unreadable * len(table) or not shards.readable[val].any():
        listed = some([f"{table.paths[row]} ({why})" for row, why in shards.unreadable.items()], 5)
        raise InputError(
            f"{len(shards.unreadable):,} of {len(table):,} images cannot be read, which is too many to skip: {listed}. "
            "Mend them, or raise data.max_unreadable."
        )
    return shards


def extract_embeddings(inputs: Inputs, rows: Ints) -> Floats:
    """(n,) rows of the table -> (n, embedding)"""
    encoder, everything = inputs.encoder, np.arange(len(rows))
    key = (encoder.fingerprint, encoder.source.settings.resolution, encoder.source.thrifty)
    shards = _extracted(inputs, "embeddings", key, encoder.source, lambda: encoder.load().view, rows, [everything])
    for at, why in shards.unreadable.items():
        raise LadderError(
            f"The encoder could not take {inputs.table.paths[rows[at]]}, though the classifier did: {why}."
        )
    return shards.read("vector", everything)


def _extracted(
    inputs: Inputs,
    name: str,
    key: tuple[object, ...],
    source: ModelSource,
    view: Callable[[], View],
    rows: Ints,
    parts: Sequence[Ints],
) -> Shards:
    table = inputs.table
    paths = table.paths[rows]
    stage = Stage(inputs.run.stages, name, tuple[Shard, ...], key, str(table.root), paths, table.stamps[rows])
    if (kept := stage.load()) and (shards := Shards(stage.folder, kept)).whole():
        return shards
    written, done, batch = [], 0, inputs.settings.ray.batch_size
    inputs.progress.advance(0, len(rows), "images")
    for shard in extract(inputs.cluster, source, view(), table.root, paths, parts, stage.folder, batch):
        written.append(shard)
        done += len(shard.rows) + len(shard.unreadable)
        inputs.progress.advance(done, len(rows), "images")
    return Shards(stage.folder, stage.commit(tuple(sorted(written, key=lambda shard: shard.name))))
