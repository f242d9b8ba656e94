"""Stage: hash every image's content, find the copies, and leave out what the classifier was trained on."""

from dataclasses import replace

from ladder_ray.auditing.records import Model
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_TRAIN, LEARNT, Table
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.copies import KnownImages
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.unpack import unpack


def fingerprint(
    runtime: Runtime, data: Data, table: Table, model: Model, settings: DataSettings, *, may_train: bool
) -> Table:
    """The table with a file and a fingerprint for each image. Precomputed features get theirs as they are stored.

    If a repair `may_train` on the train images, their copies are left out whatever the settings say.
    """
    if model.precomputed:
        return table
    stages, cluster, progress = runtime.out.stages, runtime.cluster, runtime.progress
    executor = runtime.file_executor(len(data.sheet))
    if (
        table.archives or executor.cluster
    ):  # reading every image is long, so a worker that cannot reach them is found first
        cluster.require(runtime.out, {} if table.archives else table.sample_file, progress)
    table = unpack(table, stages, progress)
    with progress.stage("fingerprint", "Looking for copies"):
        table = with_fingerprints(
            table, stages, executor, settings, model.classifier.network.preprocessing.decoded_channels
        )
        known = KnownImages.of(table, executor, stages)
        table = replace(table, copies=known.copy_numbers())
        if settings.check_train or may_train:
            train_rows, rows = known.found_in(data.train_batches).T
            conflicting = table.ids[rows[data.labels_differ(train_rows, table.rows[rows])]]
            table = table.without_seen(set(table.fingerprints[rows]), IN_TRAIN, set(conflicting))
        return table.without_seen(model.learnt_from, LEARNT)
