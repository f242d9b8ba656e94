"""A training's latest state, kept in its stage's folder, where the workers write and the driver watches."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress

_NOTES = 200  # progress is written only this many times, since each may be a request to an object store


@dataclass(frozen=True)
class CheckpointFile:
    folder: Location
    _noted: set[tuple[str, int]] = field(default_factory=set, compare=False, repr=False)

    def load(self) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load((self.folder / "checkpoint.safetensors").read())
        except (FileNotFoundError, SafetensorError):
            return {}

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        (self.folder / "checkpoint.safetensors").write(safetensors.torch.save(plain))

    def remove(self) -> None:
        (self.folder / "checkpoint.safetensors").remove()

    def note(self, done: int, total: int, unit: str = "steps") -> None:
        if (mark := (unit, done * _NOTES // total)) not in self._noted:
            self._noted.add(mark)
            (self.folder / "progress").write(f"{done} {total} {unit}".encode())

    @contextmanager
    def watched(self, progress: Progress) -> Iterator[None]:
        """Pass the workers' notes on while the block runs."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(1):
                with suppress(OSError):
                    done, total, unit = (self.folder / "progress").read().decode().split(maxsplit=2)
                    progress.advance(int(done), int(total), unit)

        (self.folder / "progress").remove()
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
