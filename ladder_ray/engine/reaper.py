"""A small process that cleans up after Ladder however it ends, even by SIGKILL.

The kernel kills the processes that `ray.init` starts along with their parent, but not the agents that those start.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

OWNER_VARIABLE = "LADDER_RAY_OWNER"


@contextmanager
def reaped(folder: Path) -> Iterator[Path]:
    """Remove `folder` when the block or this process ends, and kill the Ray whose `OWNER_VARIABLE` names it."""
    # Its own session keeps it from the signals that a terminal or a scheduler sends to our process group.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as reaper:
        try:
            yield folder
        finally:
            reaper.communicate(b"\n")  # closing the pipe is not enough while a forked child holds it open


def _ray_processes(owner: str) -> Iterator[psutil.Process]:
    """Ray's own alone: another thread of the caller's program may have started one that inherited the variable."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            variables = process.environ()
            if variables.get(OWNER_VARIABLE) == owner:
                command = " ".join(process.cmdline())
                if "RAY_RAYLET_PID" in variables or command.startswith("ray") or f"{os.sep}ray{os.sep}" in command:
                    yield process


def _main(folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.buffer.read(1)
    for _ in range(2):  # one of them may start another just as it is killed
        for process in _ray_processes(folder):
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
