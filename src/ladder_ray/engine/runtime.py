"""Where one command's work runs, where it is cached, and where its progress is shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from ladder_ray.core.digest import digest
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.executor import RayExecutor
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.train import fit, fit_network
from ladder_ray.models.backbone import Backbone
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.embedding_cache import EmbeddingCache
from ladder_ray.store.folders import OwnFolder
from ladder_ray.store.stages import Stage

T = TypeVar("T")


class Runtime:
    def __init__(self, out: OwnFolder, settings: Settings, progress: Progress, cluster: Cluster | None = None) -> None:
        self.out, self.progress, self.ray, self.speed = out, progress, settings.ray, settings.speed
        self.cluster = cluster or Cluster(out.log, settings.ray.gpus)
        self.embedding_cache = EmbeddingCache(settings.encoder.cache_gb * 1e9)

    @contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Lock the output folder. Ray starts on first need, and stops with the block. See `OwnFolder.claimed`."""
        with self.out.claimed(self.progress) as confirm_claim, self.cluster:
            yield confirm_claim

    def executor(self, numbers: int) -> RayExecutor:
        """For a pass over so many stored numbers."""
        return RayExecutor.for_numbers(numbers, self.cluster, self.progress)

    def fit(self, job: Callable[[ProcessGroup], T], numbers: int) -> T:
        return fit(self.cluster, job, numbers, self.ray, self.out.scratch)

    def fit_network(self, job: Callable[[ProcessGroup], T], batch_size: int | None = None) -> T:
        return fit_network(self.cluster, job, self.ray, self.out.scratch, batch_size)

    def unreadable(self, images: ImageFiles, table: Table, limit: float) -> dict[int, str]:
        """Find, before a training, why any of the table's images cannot be read. Too many are refused."""
        stage = Stage(self.out.stages, "unreadable", dict[int, str], table.fingerprints, table.decoding.key)
        table.check_unreadable(found := stage.load_or(lambda: self.fit_network(images.unreadable)), limit)
        return found

    def train_once(
        self, name: str, title: str, backbone: Backbone, key: object, train: Callable[[CheckpointFile], bytes]
    ) -> Backbone:
        """The backbone with the weights that `train` returns, or returned earlier for the same `key`."""
        stage = Stage(self.out.stages, name, str, backbone.fingerprint, key)
        file, checkpoints = stage.folder / "merged.safetensors", CheckpointFile(stage.folder)
        with self.progress.stage(name, title), checkpoints.watched(self.progress):
            if not file.is_file() or stage.load() != digest(file.read()):
                file.write(weights := train(checkpoints))
                stage.commit(digest(weights))
                checkpoints.remove()
        return replace(backbone, weights=file.read())
