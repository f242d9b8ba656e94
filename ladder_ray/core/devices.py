"""Whether this process may use the GPUs that it can see."""

from collections.abc import Iterator
from contextlib import contextmanager

_bans: list[None] = []  # one for each reason, since commands may overlap in threads


def may_use_gpus() -> bool:
    return not _bans


def forbid_gpus() -> None:
    """For the rest of the process."""
    _bans.append(None)


@contextmanager
def keeping_to(gpus: int | None) -> Iterator[None]:
    """With 0, models that are built inside the block run on the CPU. The caller's own program keeps its GPUs."""
    if gpus != 0:
        yield
        return
    forbid_gpus()
    try:
        yield
    finally:
        _bans.pop()
