"""Progress on standard error: the stage out of how many, and the time left. In a log, it is never silent for long."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TextIO

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from ladder_ray.core.errors import printable
from ladder_ray.core.progress import Plan, Progress

_LONGEST_SILENCE = 10.0  # seconds
_TO_ESTIMATE = 2.0  # seconds of counting, before which a rate says little


@dataclass
class _Running:
    title: str
    start: float = field(default_factory=time.monotonic)
    count: tuple[int, int, str] | None = None  # done, total and unit
    counted_from: tuple[float, int] = (0, 0)  # the time of the first count, and that count. Resumed work starts high

    def advance(self, done: int, total: int, unit: str) -> None:
        if self.count is None or done < self.count[0] or (total, unit) != self.count[1:]:  # it counts something new
            self.counted_from = (time.monotonic(), done)
        self.count = (done, total, unit)

    def status(self) -> str:
        if self.count is None or self.count[0] >= self.count[1]:
            return f"{duration(time.monotonic() - self.start)} so far"
        (done, total, unit), (since, first) = self.count, self.counted_from
        said, seconds = f"{done:,} of {total:,} {unit}", time.monotonic() - since
        if done == first or seconds < _TO_ESTIMATE:
            return said
        return f"{said}, about {duration(seconds * (total - done) / (done - first))} left"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class TerminalProgress(Progress):
    """A bar for the running stage, and a line for each finished one."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(file=_stderr() if sys.stderr is sys.__stderr__ else sys.stderr, highlight=False)
        self._running = list[_Running]()  # a stage may start another
        self._plan: Plan = ()
        self._step, self._last_line = "", time.monotonic()

    @contextmanager
    def following(self, plan: Plan) -> Iterator[None]:
        self._plan = plan
        with self._shown(_Running("Working")):
            yield
        self._plan, self._step = (), ""

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[None]:
        steps = (f"[{number}/{len(self._plan)}] " for number, names in enumerate(self._plan, 1) if name in names)
        self._step = self._step if len(self._running) > 1 else next(steps, self._step)
        title = self._step + printable(f"{description}: {self.subject}" if self.subject else description)
        earlier = self.seconds.get(name, 0)
        with self._shown(_Running(title)), super().stage(name, description):
            yield
        seconds = self.seconds[name] - earlier
        if seconds >= 1 or not (self.subject or earlier):  # there may be many outputs, or many turns of one stage
            self._print(Text.assemble(("done ", "green"), title, (f" ({duration(seconds)})", "dim")))

    def advance(self, done: int, total: int, unit: str) -> None:
        if self._running:
            self._running[-1].advance(done, total, unit)

    def say(self, news: str) -> None:
        self._print(Text(f"     {printable(news)}"))

    def _print(self, line: Text) -> None:
        self._last_line = time.monotonic()
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def _shown(self, running: _Running) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._running:
                stack.enter_context(self._bar() if self._console.is_terminal else self._heartbeat())
            self._running.append(running)
            stack.callback(self._running.pop)
            yield

    def _line(self) -> Text:
        innermost = self._running[-1:]  # a copy, since the stage may end meanwhile
        return Text("".join(f"{running.title}: {running.status()}" for running in innermost))

    def _bar(self) -> bars.Progress:
        line = bars.RenderableColumn(_Redrawn(self))
        bar = bars.Progress(
            bars.SpinnerColumn(),
            line,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("", total=None)
        return bar

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        stopped, self._last_line = threading.Event(), time.monotonic()

        def beat() -> None:
            while not stopped.wait(_LONGEST_SILENCE / 10):
                if time.monotonic() - self._last_line >= _LONGEST_SILENCE:
                    self._print(Text("     ") + self._line())

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()


@dataclass(frozen=True)
class _Redrawn:
    progress: TerminalProgress

    def __rich__(self) -> Text:
        return self.progress._line()


@cache
def _stderr() -> TextIO:
    """A second handle on standard error, because the first goes to the log while Ray works."""
    return os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="replace")
