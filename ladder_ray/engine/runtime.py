"""Where one command's work runs, where it is cached, and where its progress is shown."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.executor import RayExecutor
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.train import fit, fit_network, fits_here
from ladder_ray.models.backbone import Backbone
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.embedding_cache import EmbeddingCache
from ladder_ray.run.fingerprints import MANY_FILES
from ladder_ray.run.folders import OwnFolder
from ladder_ray.run.stages import Stage

T = TypeVar("T")


class Runtime:
    def __init__(self, out: OwnFolder, settings: Settings, progress: Progress, cluster: Cluster | None = None) -> None:
        self.out, self.progress, self.ray, self.speed = out, progress, settings.ray, settings.speed
        self.cluster = cluster or Cluster(out.log, settings.ray.gpus)
        self.embedding_cache = EmbeddingCache(settings.encoder.cache_gb * 1e9)
        self.lent: Location | None = None  # the stages of a run that are read, and never added to

    @classmethod
    def beside(
        cls,
        run: OwnFolder,
        settings: Settings,
        progress: Progress,
        cluster: Cluster | None = None,
        *,
        transient: bool = False,
    ) -> Self:
        """For a command that works from a finished run.

        If the run is read-only, or the work is `transient`, what is extracted goes to a folder that is then discarded.
        """
        if not _is_writable(run.stages):
            runtime = cls(type(run)(_temporary_folder()), settings, progress, cluster)
        elif transient:
            cluster = cluster or Cluster(run.log, settings.ray.gpus)
            root = _temporary_folder() if cluster.is_local else run.scratch / secrets.token_hex(8)  # for the workers
            runtime = cls(type(run)(root), settings, progress, cluster)
        else:
            return cls(run, settings, progress, cluster)
        runtime.lent = run.stages
        if transient:
            runtime.embedding_cache = EmbeddingCache(0)
        weakref.finalize(runtime, _remove, runtime.out.root)  # the viewer holds a runtime for as long as it runs
        return runtime

    def discard(self) -> None:
        """Delete what was extracted, unless the run keeps it."""
        if self.lent:
            _remove(self.out.root)

    @contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Lock the output folder. Ray starts on first need, and stops with the block. See `OwnFolder.claimed`."""
        with self.out.claimed(self.progress) as confirm_claim, self.cluster:
            yield confirm_claim

    def executor(self, numbers: int) -> RayExecutor:
        """For a pass over so many stored numbers."""
        return RayExecutor.for_numbers(numbers, self.cluster, self.progress)

    def file_executor(self, files: int) -> RayExecutor:
        """For a pass that only reads so many files. On one machine, workers would read them no faster."""
        return RayExecutor(self.cluster if not self.cluster.is_local and files >= MANY_FILES else None, self.progress)

    def fits_here(self, numbers: int) -> bool:
        return fits_here(self.cluster, numbers, self.ray)

    def fit(self, job: Callable[[ProcessGroup], T]) -> T:
        return fit(self.cluster, job, self.ray, self.out.scratch)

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


def _is_writable(folder: Location) -> bool:
    """The mode counts for root too, whom the system lets write anywhere. A store can only be tried."""
    try:
        if not folder.is_remote:
            places = (Path(folder.path), Path(folder.path).parent)
            return all(os.access(place, os.W_OK) and place.stat().st_mode & 0o222 for place in places)
        (trial := folder / f"trial-{secrets.token_hex(8)}").write(b"")
        trial.remove()
    except OSError:
        return False
    return True


def _temporary_folder() -> Location:
    return Location.of(tempfile.mkdtemp(prefix="ladder-"))


def _remove(folder: Location) -> None:
    with suppress(OSError):
        folder.remove()
