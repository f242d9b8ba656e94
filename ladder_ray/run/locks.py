"""The lock of a file that several commands may add to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from ladder_ray.core.errors import LadderError, WriteError, first_line
from ladder_ray.core.location import Location
from ladder_ray.run.leases import HeldError, Lease

_SECONDS_TO_WAIT = 30


@contextmanager
def locked(file: Location) -> Iterator[None]:
    """Read the file inside the block and write it there, and no other command's change is lost."""
    with ExitStack() as stack:
        try:
            if file.is_remote:
                stack.enter_context(Lease(file.parent / f".{file.name}.lock", lambda _: None))
            else:
                file.parent.make_folder()
                real = Path(os.path.realpath(file.path))
                stack.enter_context(filelock.FileLock(real.with_name(f".{real.name}.lock"), timeout=_SECONDS_TO_WAIT))
        except (filelock.Timeout, HeldError) as error:
            raise LadderError(f"Another command is writing {file}. Try again when it has ended.") from error
        except OSError as error:
            raise WriteError(f"{file} cannot be written: {first_line(error)}") from error
        yield
