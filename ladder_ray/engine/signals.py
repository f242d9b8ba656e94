"""Ctrl-C and SIGTERM, kept working around Ray, which forks, blocks in C++ and installs handlers of its own."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType

from ladder_ray.core.system import require_supported_system

_STOPS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_CLEAN_UP = 8
_SHOW_CURSOR = b"\x1b[?25h"


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """For a command: SIGTERM unwinds as Ctrl-C does, and the exit status is 128 plus the signal's number.

    If a library swallows the interrupt, or the clean-up hangs, a thread ends the process a few seconds later.
    """
    require_supported_system()
    received, terminal, (reader, writer) = list[int](), os.dup(2), os.pipe()

    def watch() -> None:
        while (number := os.read(reader, 1)[0]) not in _STOPS:
            pass
        received.append(number)
        time.sleep(_SECONDS_TO_CLEAN_UP)
        if os.isatty(terminal):
            os.write(terminal, _SHOW_CURSOR)  # a progress bar may have hidden it
        os._exit(128 + number)

    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)  # Python writes each signal there at once, whatever the main thread is doing
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=_forget_signals)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        time.sleep(0.02)  # for the thread to hear of a signal that has only just come
        if received:
            sys.exit(128 + received[0])


@contextmanager
def until_signalled() -> Iterator[None]:
    """For a server: Ctrl-C or SIGTERM is the ordinary end of the block, and what follows may take its time."""
    watched = signal.set_wakeup_fd(-1)
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
    signal.set_wakeup_fd(watched)  # so a second signal stops it at once


@contextmanager
def handlers_protected() -> Iterator[None]:
    """For a call into Ray: no interrupt is raised inside a fork, and the handlers that Ray replaces are put back."""
    is_main = threading.current_thread() is threading.main_thread()  # no other thread may set a handler
    handlers = {number: signal.getsignal(number) for number in _STOPS if is_main}
    for number, handler in handlers.items():
        if callable(handler):
            signal.signal(number, partial(_outside_forks, handler))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


def _forget_signals() -> None:
    """In a forked child, whose signals would otherwise be taken for the command's own."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _outside_forks(handler: Callable[[int, FrameType | None], object], number: int, frame: FrameType | None) -> None:
    """Python ignores an exception in a fork's hooks, and one raised there leaves the lock of `logging` held."""
    if any(one.f_code.co_name == "_execute_child" for one, _ in traceback.walk_stack(frame)):
        threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), number)).start()
    else:
        handler(number, frame)
