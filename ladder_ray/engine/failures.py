"""A failure inside Ray, told in one message; the whole trace goes to the log."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from ladder_ray.core.errors import DamagedShardError, InputError, LadderError, first_line
from ladder_ray.core.location import Location

# PyTorch raises a DataLoader process's error again, with this for its message and the real trace below it.
_NOT_A_WRAPPER = r"(?!Caught \w+ in )"
_OURS = re.compile(rf"^ladder_ray\.core\.errors\.(Input|Ladder|DamagedShard)Error: {_NOT_A_WRAPPER}(.+)", re.MULTILINE)
_CAUSE = re.compile(rf"^(?!ray\.)(?:\w+\.)*(\w*(?:Error|Exception): {_NOT_A_WRAPPER}.+)", re.MULTILINE)


@contextmanager
def explained(work: str, log: Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray wraps whatever a worker raised in kinds of its own, or keeps only its text
        traceback.print_exc()
        trace = traceback.format_exc()
        _raise_ours(trace, error)
        # A worker's own error comes first in the trace, and Ray's advice last.
        cause = _CAUSE.search(trace)
        gist = cause[1][:300] if cause else first_line(error)
        raise LadderError(f"{work} failed: {gist.rstrip('.')}. Ray's log is {log}.") from error


@contextmanager
def loader_errors_unwrapped() -> Iterator[None]:
    """For work in this process: one of Ladder's errors comes out of a DataLoader with its own message."""
    try:
        yield
    except LadderError as error:
        _raise_ours(str(error), error)
        raise


def _raise_ours(trace: str, error: Exception) -> None:
    if ours := _OURS.search(trace):
        raise {"Input": InputError, "DamagedShard": DamagedShardError}.get(ours[1], LadderError)(ours[2]) from error


def is_a_death(error: Exception) -> bool:
    """Whether a worker or its node died, so that a retry may help. An error in the work itself would only recur."""
    from ray import exceptions

    if isinstance(error, exceptions.RayActorError):
        return not error.actor_init_failed
    lost = (exceptions.NodeDiedError, exceptions.LocalRayletDiedError, exceptions.ObjectLostError)
    return isinstance(error, (*lost, exceptions.WorkerCrashedError, exceptions.OutOfMemoryError))
