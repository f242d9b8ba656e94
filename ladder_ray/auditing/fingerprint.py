"""Stage: hash every image's content, find the copies, and leave out what the classifier was trained on."""

from dataclasses import replace

from ladder_ray.auditing.records import AuditedClassifier
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_TRAIN, LEARNT, Table
from ladder_ray.engine.executor import RayExecutor
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.copies import KnownImages
from ladder_ray.run.fingerprints import MANY_FILES, with_fingerprints
from ladder_ray.run.unpack import unpack


def fingerprint(
    runtime: Runtime,
    data: Data,
    table: Table,
    train: Table | None,
    classifier: AuditedClassifier,
    settings: DataSettings,
) -> tuple[Table, Table | None]:
    """Both tables, with a file and a fingerprint for each image. Precomputed features get theirs as they are stored."""
    if classifier.precomputed:
        return table, train
    stages, cluster, progress = runtime.out.stages, runtime.cluster, runtime.progress
    on_workers = not cluster.is_local and len(data.sheet) >= MANY_FILES
    executor = RayExecutor(cluster if on_workers else None, progress)
    if table.archives or on_workers:  # reading every image is long, so a worker that cannot reach them is found first
        cluster.require(runtime.out, {} if table.archives else table.sample_file, progress)
    table, train = unpack(table, stages, progress), train and unpack(train, stages, progress)
    with progress.stage("fingerprint", "Looking for images that are not held out"):
        table = with_fingerprints(table, stages, executor, settings, classifier.network.preprocessing.decoded_channels)
        train = train and with_fingerprints(train, stages, executor, table.decoding)
        known = KnownImages.of(table, executor, stages)
        table = replace(table, copies=known.copy_numbers())
        if settings.check_train or train:
            train_rows, rows = known.found_in(data.train_batches).T
            conflicting = table.ids[rows[data.labels_differ(train_rows, table.rows[rows])]]
            table = table.without_seen(set(table.fingerprints[rows]), IN_TRAIN, set(conflicting))
        return table.without_seen(classifier.learnt_from, LEARNT), train
