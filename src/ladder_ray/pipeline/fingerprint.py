"""Stage: hash every image's content, and leave out the images that the classifier was trained on."""

from ladder_ray.core.location import Location
from ladder_ray.core.protocols import Executor
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_TRAIN, LEARNT, Table
from ladder_ray.engine.executor import RayExecutor
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline.records import AuditedClassifier
from ladder_ray.store.fingerprints import MANY_FILES, scan, scan_archives, with_fingerprints
from ladder_ray.store.unpack import unpack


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
        table = with_fingerprints(table, stages, executor, settings)
        train = train and with_fingerprints(train, stages, executor, table.decoding)
        if settings.check_train or train:
            table = table.without_seen(train_fingerprints(data, table, stages, executor), IN_TRAIN)
        return table.without_seen(classifier.learnt_from, LEARNT), train


def train_fingerprints(data: Data, table: Table, stages: Location, executor: Executor) -> set[str]:
    """The fingerprints of the train images that could be copies of the table's, which must be of the same size."""
    root, paths, archives = data.train_images
    sizes = {one.size for one in table.root.infos(table.paths.tolist())} if paths else set()
    alike = [path for path, one in zip(paths, root.infos(paths), strict=True) if one.size in sizes]
    return {one.fingerprint for one in scan(root, alike, stages, executor)} | scan_archives(archives, stages, executor)
