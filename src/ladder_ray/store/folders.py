"""A folder that Ladder writes into. A hidden marker tells it from a user's own, which is never touched."""

import fnmatch
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import filelock

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.location import DRAFT, Location
from ladder_ray.core.progress import Progress
from ladder_ray.store.leases import HeldError, Lease


@dataclass(frozen=True)
class OwnFolder:
    kind: ClassVar[str]
    root: Location

    @property
    def stages(self) -> Location:
        return self.root / "stages"

    @property
    def data(self) -> Location:
        """For data that was handed over in Python."""
        return self.root / "data"

    @property
    def log(self) -> Location:
        return self.root / "ray.log"

    @property
    def scratch(self) -> Location:
        """For what is of no use once the command has ended."""
        return self.stages / "scratch"

    @property
    def _marker(self) -> Location:
        return self.root / f".ladder-{self.kind}"

    def _is_ours(self) -> bool:
        return self._marker.is_file()

    def check(self) -> None:
        """Refuse a place that holds anything else."""
        advice = f"Give --out a new folder, or a {self.kind} that Ladder wrote."
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. {advice}")
        names = [entry.base_name for entry in self.root.entries()]
        drafts = fnmatch.filter(names, f"{self._marker.name}*{DRAFT}")  # of a command that was killed as it began
        if names != drafts and not self._is_ours():
            raise InputError(f"{self.root} is not a {self.kind} of Ladder's, and not empty. {advice}")

    @contextmanager
    def claimed(self, progress: Progress) -> Iterator[Callable[[], None]]:
        """Mark the folder and keep other commands out of it. Call what this yields before replacing any result."""
        self.check()
        lease = Lease(self.stages / "leases", progress.say) if self.root.is_remote else None

        def confirm() -> None:
            if lease and not lease.renew():
                raise LadderError(f"Another command took over {self.root} while this one was stalled.")

        with ExitStack() as stack:
            try:
                if not self._marker.is_file():
                    self._marker.write(f"Ladder wrote this {self.kind}, and may replace what it holds.\n".encode())
                self.stages.make_folder()
                stack.enter_context(lease or filelock.FileLock(Path(self.stages.path, "lock"), timeout=0))
            except (filelock.Timeout, HeldError) as error:
                raise LadderError(f"Another command is working in {self.root}. Wait for it to end.") from error
            except OSError as error:
                raise InputError(f"{self.root} cannot be written: {first_line(error)}") from error
            try:
                yield confirm
            finally:
                with suppress(OSError, LadderError):
                    confirm()
                    self.scratch.remove()
