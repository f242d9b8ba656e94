"""A failure inside Ray, told in one message; the whole trace goes to the log."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ladder_ray.core.errors import LadderError, first_line

_CAUSE = re.compile(r"^(?!ray\.)(?:\w+\.)*(\w*(?:Error|Exception): .+)", re.MULTILINE)


@contextmanager
def explained(work: str, log: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray wraps whatever a worker raised in kinds of its own
        traceback.print_exc()
        # A worker's own error comes first in the trace, and Ray's advice last.
        cause = _CAUSE.search(traceback.format_exc())
        gist = cause[1][:300] if cause else first_line(error)
        raise LadderError(f"{work} failed: {gist.rstrip('.')}. Ray's log is {log}.") from error
