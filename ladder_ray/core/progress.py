"""Progress reporting. This base class only records how long each stage takes."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

Plan = Sequence[Collection[str]]  # for each step of a command, the names of its stages


class Progress:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.subject: str | None = None

    @contextmanager
    def following(self, plan: Plan) -> Iterator[None]:
        """Number the stages in the block. One that the plan lacks counts with the one before."""
        yield

    @contextmanager
    def about(self, subject: str | None) -> Iterator[None]:
        """Say which output of a multi-label model the stages in the block work on."""
        self.subject = subject
        yield
        self.subject = None

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - start, 2)

    def advance(self, done: int, total: int, unit: str) -> None:
        """Report how much of the current stage is done."""

    def say(self, news: str) -> None:
        """Report something that the user should know about, such as a wait."""
