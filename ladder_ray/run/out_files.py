"""The files that a command writes outside a run. None replaces a file that may hold the user's work."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, WriteError
from ladder_ray.core.location import Location, user_cache

TABLES = (".csv", ".parquet")


def check_out(out: Location, inputs: Sequence[Location], endings: Sequence[str] = TABLES) -> None:
    """A file that exists is replaced only if Ladder wrote it there, and it is unchanged and is not an input."""
    if posixpath.splitext(out.name)[1].lower() not in endings or out.is_folder():
        raise InputError(f"{out} must be a file whose name ends in {' or '.join(endings)}.")
    if not out.exists():
        return
    if any(out.is_at(one) for one in inputs):
        raise InputError(f"{out} is an input of this command, which would replace it. Give --out a new file.")
    if not _receipt(out, out.read()).is_file():
        raise InputError(
            f"{out} exists, and Ladder cannot show that it wrote it as it is now. Give --out a new file, or delete it."
        )


def write_out(content: bytes, out: Location, inputs: Sequence[Location], endings: Sequence[str] = TABLES) -> None:
    check_out(out, inputs, endings)
    try:
        out.write(content)
    except WriteError as error:
        raise InputError(str(error)) from error
    with suppress(OSError):  # with a read-only home, the file is only never replaced
        _receipt(out, content).write(b"")


def _receipt(out: Location, content: bytes) -> Location:
    """A CSV file has no room for a mark, so the user's cache keeps a hash of each file's place and content."""
    return user_cache() / "tables" / digest(str(out), content)
