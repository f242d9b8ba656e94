"""The operating systems that Ladder runs on."""

import sys

from ladder_ray.core.errors import InputError

_WINDOWS = ("win32", "cygwin")


def require_supported_system() -> None:
    if sys.platform in _WINDOWS:
        raise InputError("Ladder runs on Linux and macOS. On Windows, install it under WSL 2.")
