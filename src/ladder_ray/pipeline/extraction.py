"""The passes over images: the classifier's and the surrogates' over a table, and the encoder's over a sample."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, Texts
from ladder_ray.core.errors import LadderError
from ladder_ray.data.table import Table
from ladder_ray.engine.blocks import Job, ModelSource
from ladder_ray.engine.extract import extract
from ladder_ray.models.surrogate import Surrogate, TransformersBackbone
from ladder_ray.models.view import View
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.tools import LazyEncoder
from ladder_ray.store.shards import Shard, Shards
from ladder_ray.store.stages import Stage


@dataclass(frozen=True)
class _Wanted:
    key: object
    source: ModelSource
    prepare: Callable[[], View]  # called only if the model must run


def extract_features(inputs: Inputs, table: Table) -> Extracted:
    """The classifier's features and the surrogates'."""
    own, *others = run_backbones(inputs, table, [inputs.classifier.backbone, *inputs.surrogates.values()])
    table.check_unreadable(own.unreadable, inputs.settings.data.max_unreadable)
    for name, shards in zip(inputs.surrogates, others, strict=True):
        require_readable(f"The surrogate {name}", table.paths, shards, own.unreadable)
    return Extracted(table, own, inputs.classifier.head, tuple(others))


def run_backbones(inputs: Inputs, table: Table, backbones: Sequence[Surrogate]) -> list[Shards]:
    """Val is stored class by class, which is how it is read. Labels order the shards but are no part of their key."""
    val = np.flatnonzero(~table.is_test)
    parts = [val[np.argsort(table.labels[val], kind="stable")], np.flatnonzero(table.is_test)]

    def wanted(backbone: Surrogate) -> _Wanted:
        def prepare() -> View:  # if a model will not load, better to know before the long pass
            if inputs.encoder and table is inputs.table and backbone is inputs.classifier.backbone:
                inputs.encoder.load()
            if isinstance(backbone, TransformersBackbone):
                backbone.build()
            return backbone.view

        return _Wanted((backbone.fingerprint,), backbone, prepare)

    return _extracted(inputs, "features", list(map(wanted, backbones)), table, np.arange(len(table)), parts)


def extract_embeddings(inputs: Inputs, encoder: LazyEncoder, rows: Ints) -> Floats:
    """(n,) rows of the table -> (n, embedding)"""
    key = (encoder.fingerprint, encoder.source.settings.resolution, encoder.source.thrifty)
    wanted, everything = _Wanted(key, encoder.source, lambda: encoder.load().view), np.arange(len(rows))
    (shards,) = _extracted(inputs, "embeddings", [wanted], inputs.table, rows, [everything])
    require_readable("The encoder", inputs.table.paths[rows], shards, {})
    return shards.read("vector", everything)


def require_readable(model: str, paths: Texts, shards: Shards, excused: Container[int]) -> None:
    for at, why in shards.unreadable.items():
        if at not in excused:
            raise LadderError(f"{model} could not take {paths[at]}, though the classifier did: {why}.")


def _extracted(
    inputs: Inputs, name: str, wanted: Sequence[_Wanted], table: Table, rows: Ints, parts: Sequence[Ints]
) -> list[Shards]:
    """Each model's output is a stage of its own, and one pass runs those that are not finished."""
    paths, batch = table.paths[rows], inputs.settings.ray.batch_size
    images = (str(table.root), paths, table.stamps[rows])
    stages = [Stage(inputs.run.stages, name, tuple[Shard, ...], one.key, *images) for one in wanted]
    found = {
        stage.key: shards
        for stage in stages
        if (kept := stage.load()) and (shards := Shards(stage.folder, kept)).whole()
    }
    missing = {stage.key: (stage, one) for stage, one in zip(stages, wanted, strict=True) if stage.key not in found}
    if missing:
        jobs, blocks, done = [Job(one.source, one.prepare(), stage.folder) for stage, one in missing.values()], [], 0
        inputs.progress.advance(0, len(rows), "images")
        for block in extract(inputs.cluster, jobs, table.root, paths, parts, batch):
            blocks.append(block)
            done += block[0].images
            inputs.progress.advance(done, len(rows), "images")
        blocks.sort(key=lambda block: block[0].name)
        for (stage, _), written in zip(missing.values(), zip(*blocks, strict=True), strict=True):
            found[stage.key] = Shards(stage.folder, stage.commit(written))
    return [found[stage.key] for stage in stages]
