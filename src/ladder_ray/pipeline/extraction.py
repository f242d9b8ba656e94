"""The passes over images: the classifier's and the surrogates' over a table, and the encoder's over a sample."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, Texts
from ladder_ray.core.errors import LadderError
from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.engine.blocks import WORTH_COMPILING, Job, ModelSource, Pace
from ladder_ray.engine.extract import Images, extract
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.surrogate import Surrogate, TransformersBackbone
from ladder_ray.models.view import View
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.tools import LazyEncoder
from ladder_ray.store.shards import Shard, Shards
from ladder_ray.store.stages import stage_folder


@dataclass(frozen=True)
class _Wanted:
    key: object
    source: ModelSource
    prepare: Callable[[], View]  # called only if the model must run
    half: bool


def extract_features(inputs: Inputs, table: Table) -> Extracted:
    """The classifier's features and the surrogates'."""
    if inputs.stored:
        return Extracted(table, inputs.stored, inputs.classifier.head, (), inputs.spread(table))
    own, *others = run_backbones(inputs, table, inputs.classifier.network, *inputs.surrogates.values())
    table.check_unreadable(own.unreadable, inputs.settings.data.max_unreadable)
    for name, shards in zip(inputs.surrogates, others, strict=True):
        require_readable(f"The surrogate {name}", table.paths, shards, own.unreadable)
    return Extracted(table, own, inputs.classifier.head, tuple(others), inputs.spread(table))


def run_backbones(inputs: Inputs, table: Table, classifier: Backbone, *surrogates: Surrogate) -> list[Shards]:
    """Val is stored class by class, which is how it is read. Labels order the shards but are no part of their key."""
    val, speed = np.flatnonzero(~table.is_test), inputs.settings.speed
    parts = [val[np.argsort(table.labels[val], kind="stable")], np.flatnonzero(table.is_test)]

    def wanted(backbone: Surrogate) -> _Wanted:
        def prepare() -> View:  # if a model will not load, better to know before the long pass
            if inputs.encoder and table is inputs.table and backbone is inputs.classifier.network:
                inputs.encoder.load()
            if isinstance(backbone, TransformersBackbone):
                backbone.build()
            return backbone.view

        half = backbone is not classifier or speed.half_precision
        return _Wanted((backbone.fingerprint, half, speed.gpu_decoding, table.bit_depth), backbone, prepare, half)

    name = "features" if table is inputs.table else "train-features"  # apart, so that an audit need not look at them
    images = Images(table.root, table.paths, table.fingerprints, parts, table.bit_depth)
    check = partial(table.check_unreadable, limit=inputs.settings.data.max_unreadable)
    return _extracted(inputs, name, [*map(wanted, (classifier, *surrogates))], images, check)


def extract_embeddings(inputs: Inputs, encoder: LazyEncoder, rows: Ints) -> Floats:
    """(n,) rows of the table -> (n, embedding)"""
    table, everything = inputs.table, np.arange(len(rows))
    key = (
        encoder.fingerprint,
        encoder.source.settings.resolution,
        encoder.source.thrifty,
        inputs.settings.speed.gpu_decoding,
        table.bit_depth,
    )
    images = Images(table.root, table.paths[rows], table.fingerprints[rows], [everything], table.bit_depth)
    wanted = _Wanted(key, encoder.source, lambda: encoder.load().view, half=True)
    (shards,) = _extracted(inputs, "embeddings", [wanted], images)
    require_readable("The encoder", images.paths, shards, {})
    return shards.read("vector", everything)


def require_readable(model: str, paths: Texts, shards: Shards, excused: Container[int]) -> None:
    for at, why in shards.unreadable.items():
        if at not in excused:
            raise LadderError(f"{model} could not take {paths[at]}, though the classifier did: {why}.")


def _pace(settings: Settings) -> Pace:
    return Pace(
        settings.ray.batch_size, WORTH_COMPILING if settings.speed.compile else np.inf, settings.speed.gpu_decoding
    )


def _extracted(
    inputs: Inputs,
    name: str,
    wanted: Sequence[_Wanted],
    images: Images,
    check: Callable[[Mapping[int, str]], None] = lambda _: None,
) -> list[Shards]:
    """Each model's output has a folder of its own, and one pass gives each the images that it lacks.

    `check` is shown the unreadable images as they turn up, so that it can stop a pass that is bound to fail.
    """
    found = {
        one.key: Shards.found(stage_folder(inputs.run.stages, name, one.key), images.fingerprints) for one in wanted
    }
    if unfinished := list({one.key: one for one in wanted if found[one.key].missing.any()}.values()):
        jobs = [Job(one.source, one.prepare(), found[one.key].folder, one.half) for one in unfinished]
        lacking, written = [found[one.key].missing for one in unfinished], [list[Shard]() for _ in jobs]
        done = int((~np.any(lacking, axis=0)).sum())
        inputs.progress.advance(done, len(images.paths), "images")
        rows, unreadable = {image: row for row, image in enumerate(images.fingerprints)}, dict[int, str]()
        with closing(extract(inputs.cluster, jobs, images, lacking, _pace(inputs.settings))) as blocks:
            for block in blocks:
                for number, shard in block.shards.items():
                    written[number].append(shard)
                    if shard.problems:
                        unreadable |= {rows[shard.images[at]]: why for at, why in shard.problems.items()}
                        check(unreadable)
                done += block.images
                inputs.progress.advance(done, len(images.paths), "images")
        found |= {one.key: found[one.key].including(more) for one, more in zip(unfinished, written, strict=True)}
    return [found[one.key] for one in wanted]
