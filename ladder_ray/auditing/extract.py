"""Stage: get the features of every val and test image, from the classifier or from the table."""

from dataclasses import replace
from functools import partial

from ladder_ray.auditing.records import AuxiliaryModels, Model
from ladder_ray.core.settings import DataSettings, Settings
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_TRAIN, LEARNT, Table
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import extract_features, feature_set
from ladder_ray.engine.precomputed import fingerprints_of, store_features
from ladder_ray.engine.runtime import Runtime


def extract(
    runtime: Runtime,
    data: Data,
    table: Table,
    model: Model,
    models: AuxiliaryModels,
    settings: Settings,
) -> FeatureSet:
    if model.precomputed:
        return _from_table(runtime, data, table, model, model.precomputed, settings.data)
    title = f"Running the classifier{' and its surrogates' * bool(models.surrogates)}"
    preflight, limit = models.encoder.load if models.encoder else None, settings.data.max_unreadable
    with runtime.progress.stage("extract", title):
        backbone, head = model.classifier.network, model.tasks[0].head
        return extract_features(runtime, table, backbone, head, models.surrogates, limit, preflight=preflight)


def _from_table(
    runtime: Runtime,
    data: Data,
    table: Table,
    model: Model,
    precomputed: Precomputed,
    settings: DataSettings,
) -> FeatureSet:
    """Store the table's features, and leave out the rows whose numbers are those of a train row."""
    width, progress = model.tasks[0].head.weight.shape[2], runtime.progress
    sheet, executor = data.sheet.take(table.rows), runtime.executor(len(table) * width)
    if sheet.blocks and executor.cluster:
        runtime.cluster.require(runtime.out, {f"the data {data.place}": data.place}, progress)
    with progress.stage("extract", "Storing the features"):
        table, shards = store_features(table, precomputed, precomputed.parts(sheet), runtime.out.stages, executor)
    with progress.stage("fingerprint", "Looking for copies"):
        if settings.check_train and (train := data.in_splits("train")):
            seen = executor(partial(fingerprints_of, precomputed), precomputed.parts(train))
            table = table.without_seen({one for part in seen for one in part}, IN_TRAIN)
        table = table.without_seen(model.learnt_from, LEARNT)
    return feature_set(table, [replace(shards, images=table.fingerprints)], model.tasks[0].head, executor)
