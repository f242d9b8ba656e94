"""A failure inside Ray, told in one message; the whole trace goes to the log."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ladder_ray.core.errors import LadderError


@contextmanager
def explained(work: str, log: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray wraps whatever a worker raised in kinds of its own
        traceback.print_exc()
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
        raise LadderError(f"{work} failed: {lines[-1][:300]} Ray's log is {log}.") from error
