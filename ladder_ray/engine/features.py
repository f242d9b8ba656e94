"""Cached extraction: run a model only over the images whose vectors the run does not hold yet."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import LadderError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.properties import COLUMNS
from ladder_ray.data.strings import Strings
from ladder_ray.data.table import Table
from ladder_ray.engine.blocks import WORTH_COMPILING, ExtractionOptions, Job, ModelSource
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.executor import RayExecutor
from ladder_ray.engine.extract import Images, extract, seconds_in_driver
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.worker_check import model_places
from ladder_ray.models.appearance import AppearanceModel, MarkModel
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import ImageModel
from ladder_ray.models.surrogate import Surrogate, TransformersBackbone
from ladder_ray.run.shards import Shard, Shards
from ladder_ray.run.stages import stage_folder


@dataclass(frozen=True)
class _Request:
    key: object  # all that the model's vectors depend on, apart from the images
    source: ModelSource
    prepare: Callable[[], Preprocessing]  # called only if the model must run
    half_precision: bool
    wanted: Bools | bool = True  # which of the images
    cache: str | None = None  # if its folder is not named as those of the others
    shared: bool = False  # whether other runs may reuse its vectors
    loaded: Callable[[], ImageModel] | None = None  # as in `Job`


def extract_features(
    runtime: Runtime,
    table: Table,
    backbone: Backbone,
    head: Heads,
    surrogates: Mapping[str, Surrogate],
    max_unreadable: float,
    *,
    cache: str = "features",
    preflight: Callable[[], object] | None = None,
) -> FeatureSet:
    """The features of a backbone and of the surrogates.

    `preflight` is called first, if the backbone must run. Val is stored class by class, which is how it is read.
    Labels order the shards but are no part of their key.
    """
    val, speed = np.flatnonzero(~table.is_test), runtime.speed
    parts = [val[np.argsort(table.labels[val], kind="stable")], np.flatnonzero(table.is_test)]

    def request(model: Surrogate) -> _Request:
        def prepare() -> Preprocessing:  # if a model will not load, it is better to know before the long pass
            if preflight and model is backbone:
                preflight()
            if isinstance(model, TransformersBackbone):
                model.build()
            return model.preprocessing

        half = model is not backbone or speed.half_precision
        return _Request(
            (model.fingerprint, half, speed.gpu_decoding, table.decoding.key, COLUMNS), model, prepare, half
        )

    images = Images(table.root, table.paths, table.fingerprints, parts, table.decoding)
    check = partial(table.check_unreadable, limit=max_unreadable)
    requests = [*map(request, (backbone, *surrogates.values()))]
    own, *others = _extract_missing(runtime, cache, requests, images, check)
    check(own.unreadable)
    for name, shards in zip(surrogates, others, strict=True):
        require_readable(f"The surrogate {name}", table.paths, shards, own.unreadable)
    return feature_set(table, [own, *others], head, runtime.executor(len(table) * head.weight.shape[2]))


def feature_set(table: Table, shards: Sequence[Shards], head: Heads, executor: RayExecutor) -> FeatureSet:
    """`shards` are the classifier's, and then each surrogate's."""
    own, *others = (replace(model, workers=executor if executor.cluster else None) for model in shards)
    return FeatureSet(table, own, head, tuple(others), executor)


def extract_edited(runtime: Runtime, table: Table, wanted: Sequence[tuple[Edited, Ints]]) -> list[Floats]:
    """For each edit, its rows' features after it and after its sham. (n,) -> (2, n, features)"""
    rows, speed = np.unique(np.concatenate([some for _, some in wanted])), runtime.speed
    images = Images(
        table.root, table.paths.take(rows), table.fingerprints.take(rows), [np.arange(len(rows))], table.decoding
    )

    def request(source: Edited, some: Ints) -> _Request:
        key = (source.fingerprint, speed.gpu_decoding, table.decoding.key)
        return _Request(key, source, lambda: source.backbone.preprocessing, False, np.isin(rows, some))

    found = []
    for shards, (_, some) in zip(
        _extract_missing(runtime, "edited", [*starmap(request, wanted)], images), wanted, strict=True
    ):
        require_readable("An edit", images.paths, shards, {})
        found.append(np.stack(np.hsplit(shards.read("vector", np.searchsorted(rows, some)), 2)))
    return found


def extract_embeddings(runtime: Runtime, encoder: LazyEncoder, table: Table, rows: Ints) -> Floats:
    """The encoder's embeddings of some rows of the table. (n,) -> (n, embedding)"""
    shards = embedding_shards(runtime, encoder, table, rows)
    require_readable("The encoder", table.paths[rows], shards, {})
    return shards.read("vector", np.arange(len(rows)))


def embedding_shards(
    runtime: Runtime, encoder: LazyEncoder, table: Table, rows: Ints, before: Callable[[Ints], None] | None = None
) -> Shards:
    """Row i of the result is `rows[i]`. `before` is given the table's rows whose files are about to be read."""
    source = encoder.source
    size = (source.settings.resolution, source.light, source.layout)
    key = (encoder.fingerprint, *size, runtime.speed.gpu_decoding, table.decoding.key)
    request = _Request(
        key, source, lambda: encoder.preprocessing, True, cache="embeddings", shared=True, loaded=encoder.load
    )
    return _of_rows(runtime, request, table, rows, before)


def appearance_shards(
    runtime: Runtime, seen: Preprocessing, table: Table, rows: Ints, before: Callable[[Ints], None] | None = None
) -> Shards:
    return _of_rows(runtime, _appearance_request(runtime, seen, table), table, rows, before)


def stored_appearance(runtime: Runtime, seen: Preprocessing, table: Table, rows: Ints) -> Shards:
    """Of those rows that have one already."""
    folder = stage_folder(runtime.out.stages, "appearance", _appearance_request(runtime, seen, table).key)
    return _stored(folder, runtime.lent, table.fingerprints.take(rows))


def mark_shards(
    runtime: Runtime, model: MarkModel, table: Table, rows: Ints, before: Callable[[Ints], None] | None = None
) -> Shards:
    key = ([mark.key for mark in model.marks], runtime.speed.gpu_decoding, table.decoding.key)
    request = _Request(digest(key), model, lambda: model.preprocessing, False, cache="mark-scores")
    return _of_rows(runtime, request, table, rows, before)


def _appearance_request(runtime: Runtime, seen: Preprocessing, table: Table) -> _Request:
    key = (repr(seen), runtime.speed.gpu_decoding, table.decoding.key, COLUMNS)
    return _Request(key, AppearanceModel(seen), lambda: seen, False, cache="appearance")


def _of_rows(
    runtime: Runtime, request: _Request, table: Table, rows: Ints, before: Callable[[Ints], None] | None
) -> Shards:
    images = Images(
        table.root, table.paths.take(rows), table.fingerprints.take(rows), [np.arange(len(rows))], table.decoding
    )
    return _extract_missing(runtime, "", [request], images, before=lambda at: before(rows[at]) if before else None)[0]


def require_readable(model: str, paths: Strings | Texts, shards: Shards, excused: Container[int]) -> None:
    for at, why in shards.unreadable.items():
        if at not in excused:
            raise LadderError(f"{model} could not take {paths[at]}, though the classifier did: {why}.")


def _require_workers(runtime: Runtime, images: Images, sources: Sequence[ModelSource], in_driver: float) -> None:
    """A worker that could not see the run would write its shards to its own disk."""
    if not (runtime.cluster.is_local or np.isinf(in_driver)):
        encoders = model_places(*(source.name for source in sources if isinstance(source, EncoderSource)))
        data = {f"the data {images.root}": images.root / images.paths[0]}
        runtime.cluster.require(runtime.out, data | encoders, runtime.progress)


def _stored(folder: Location, lent: Location | None, images: Strings) -> Shards:
    """The stages that are `lent` cannot be added to, so they serve only if they hold every image."""
    if lent and not (held := Shards.found(lent / folder.name, images)).missing.any():
        return held
    return Shards.found(folder, images)


def _extract_missing(
    runtime: Runtime,
    cache: str,
    requests: Sequence[_Request],
    images: Images,
    check: Callable[[Mapping[int, str]], None] = lambda _: None,
    before: Callable[[Bools], None] = lambda _: None,
) -> list[Shards]:
    """Each model's output has a folder of its own, and one pass gives each the images that it lacks.

    `check` is shown the unreadable images as they turn up, so that it can stop a pass that is bound to fail.
    """
    stages, speed = runtime.out.stages, runtime.speed
    compile_from = WORTH_COMPILING if speed.compile else np.inf
    in_driver = seconds_in_driver(runtime.cluster, runtime.ray)
    options = ExtractionOptions(runtime.ray.batch_size, compile_from, speed.gpu_decoding, in_driver)
    folders = {one.key: stage_folder(stages, one.cache or cache, one.key) for one in requests}
    found = {key: _stored(folder, runtime.lent, images.fingerprints) for key, folder in folders.items()}
    found |= {one.key: runtime.embedding_cache.fill(found[one.key]) for one in requests if one.shared}
    missing = {one.key: found[one.key].missing & one.wanted for one in requests}
    if unfinished := list({one.key: one for one in requests if missing[one.key].any()}.values()):
        before(np.logical_or.reduce([missing[one.key] for one in unfinished]))
        _require_workers(runtime, images, [one.source for one in unfinished], in_driver)
        jobs = [
            Job(one.source, one.prepare(), found[one.key].folder, one.half_precision, one.loaded) for one in unfinished
        ]
        lacking, written = [missing[one.key] for one in unfinished], [list[Shard]() for _ in jobs]
        done = int((~np.any(lacking, axis=0)).sum())
        runtime.progress.advance(done, len(images.paths), "images")
        unreadable = dict[int, str]()
        with closing(extract(runtime.cluster, jobs, images, lacking, options)) as blocks:
            for block in blocks:
                for number, shard in block.shards.items():
                    written[number].append(shard)
                    if shard.problems:
                        unreadable |= Shards(jobs[number].folder, images.fingerprints, (shard,)).unreadable
                        check(unreadable)
                done += block.images
                runtime.progress.advance(done, len(images.paths), "images")
        for one, more in zip(unfinished, written, strict=True):
            found[one.key] = found[one.key].including(more)
            if one.shared:
                runtime.embedding_cache.add(folders[one.key], more)
    return [found[one.key] for one in requests]
