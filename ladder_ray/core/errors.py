"""The errors that Ladder raises on purpose. Each message says what is wrong, where, and what to do."""

import re
from collections.abc import Sequence


class LadderError(Exception):
    """The work could not be finished. The command exits with status 1."""


class InputError(LadderError):
    """The data, the model or a setting is wrong. The command exits with status 2."""


class DamagedShardError(LadderError):
    """Stored vectors failed their checksum, and have been discarded."""


class WriteError(LadderError, OSError):
    """A file could not be written. The message names it."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def printable(text: str) -> str:
    """On one line, and without the characters by which a file's or a class's name could drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", "?", text)


def some(names: Sequence[str], limit: int = 8) -> str:
    """List names in a message without letting a thousand classes bury it."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
