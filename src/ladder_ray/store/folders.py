"""A folder that Ladder writes into. A hidden marker tells it from a user's own, which is never touched."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import filelock

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.location import Location


@dataclass(frozen=True)
class OwnFolder:
    kind: ClassVar[str]
    root: Location

    @property
    def stages(self) -> Location:
        return self.root / "stages"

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
        if self.root.entries() and not self._is_ours():
            raise InputError(f"{self.root} is not a {self.kind} of Ladder's, and not empty. {advice}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Mark the folder, and on a disk keep other commands out of it."""
        self.check()
        with ExitStack() as stack:
            try:
                if not self._marker.is_file():
                    self._marker.write(f"Ladder wrote this {self.kind}, and may replace what it holds.\n".encode())
                self.stages.make_folder()
                if not self.root.scheme:
                    stack.enter_context(filelock.FileLock(Path(self.stages.path, "lock"), timeout=0))
            except filelock.Timeout as error:
                raise LadderError(f"Another command is working in {self.root}. Wait for it to end.") from error
            except OSError as error:
                raise InputError(f"{self.root} cannot be written: {first_line(error)}") from error
            yield
