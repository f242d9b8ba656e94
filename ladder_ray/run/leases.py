"""A lock on an object store, which has none of its own.

Each command writes a file and then lists the folder, so of two that come together at least one sees the other and
steps back. The holder keeps rewriting its file. One that has not changed for a while, by the store's own clock, is
that of a command that was killed.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from ladder_ray.core.location import Location

STALE_SECONDS = 30


class HeldError(Exception):
    """Another command holds the lock."""


class Lease:
    def __init__(self, folder: Location, waiting: Callable[[str], None]) -> None:
        self._folder, self._waiting = folder, waiting
        self._beat = STALE_SECONDS / 6
        self._ended, self._renewing = threading.Event(), threading.Lock()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._lost = False

    def __enter__(self) -> None:
        seen: dict[str, int] = {}
        while True:
            # Under a new name each time, so that only a holder's file is ever seen to change.
            self._file, self._renewed = self._folder / uuid.uuid4().hex, time.time()
            self._file.write(b"held")
            if not (rivals := self._rivals()):
                break
            self._file.remove()
            if any(seen.get(name, written) != written for name, written in rivals.items()):
                raise HeldError
            if not seen:
                self._waiting(
                    f"Another command was at work here. Waiting up to {STALE_SECONDS} s to see if it still is."
                )
            seen |= rivals
            time.sleep(random.uniform(0.2, 0.6) * self._beat)
        for entry in self._folder.entries():
            if entry.base_name != self._file.name:
                with suppress(FileNotFoundError):
                    (self._folder / entry.base_name).remove()
        self._keeper.start()

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._keeper.join()
        with suppress(OSError):  # it will go stale
            self._file.remove()

    def renew(self) -> bool:
        """Whether the lock is still held. After a long pause, such as a laptop's sleep, it may have been taken."""
        with self._renewing:
            now = time.time()
            late = now - self._renewed > STALE_SECONDS / 2
            self._lost = self._lost or (late and not self._file.is_file())
            if not self._lost:
                self._file.write(b"held")
                self._lost, self._renewed = late and bool(self._rivals()), now
            return not self._lost

    def _keep(self) -> None:
        while not self._ended.wait(self._beat):
            with suppress(OSError):
                self.renew()

    def _rivals(self) -> dict[str, int]:
        """When each other file that is not stale was written, just after this one's."""
        written = {entry.base_name: entry.mtime_ns for entry in self._folder.entries() if entry.is_file}
        now = written.pop(self._file.name, None)
        if now is None:  # a new holder has cleared it away
            raise HeldError
        return {name: then for name, then in written.items() if now - then < STALE_SECONDS * 1e9}
