"""How a run tells whoever is watching where it is. This base class only keeps the times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - start, 2)

    def advance(self, done: int, total: int, unit: str) -> None:
        """Say how far the current stage has come."""

    def say(self, news: str) -> None:
        """Tell of something that the user would otherwise wonder at, such as a wait."""
