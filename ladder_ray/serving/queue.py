"""The limits on what the gateway holds: images that wait for the model, and the bytes of requests' bodies.

A request takes no place for an image until its body is whole, and only the bytes that it has sent. When bytes run
out, an upload that is still arriving is dropped to make room, so slow callers cannot keep others out.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from starlette.requests import Request

from ladder_ray.core.settings import ServeSettings
from ladder_ray.web.errors import RequestError

_STALL_BYTES, _STALL_SECONDS = 64 * 2**10, 1  # an upload that is slower than this has stalled


@dataclass(eq=False)
class _Upload:
    expected: int
    deadline: asyncio.Timeout
    body: bytearray = field(default_factory=bytearray)
    size: int = 0  # the bytes that it is charged for
    progressed: float = field(default_factory=time.monotonic)

    def add(self, chunk: bytes) -> None:
        if (self.size + len(chunk)) // _STALL_BYTES > self.size // _STALL_BYTES:
            self.progressed = time.monotonic()
        self.body += chunk
        self.size += len(chunk)

    def dispensability(self) -> tuple[bool, int, int]:
        """Stalled uploads go first, then large ones, and of equals the least advanced, so that some always finish."""
        return time.monotonic() - self.progressed > _STALL_SECONDS, self.expected, -self.size


class Queue:
    def __init__(self, settings: ServeSettings) -> None:
        self.images, self.bytes = 0, 0
        self.max_bytes = max(settings.max_queue_bytes, settings.max_bytes)  # the largest request must fit
        self._settings, self._arriving = settings, set[_Upload]()

    @contextmanager
    def holding(self, images: int) -> Iterator[None]:
        self._check_room(images)
        self.images += images
        try:
            yield
        finally:
            self.images -= images

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[bytearray]:
        """The request's body. Its bytes count until the block ends, even if it is cleared for a copy of its files."""
        self._check_room(1)
        upload = _Upload(int(request.headers.get("content-length", self._settings.max_bytes)), asyncio.timeout(None))
        try:
            await self._read(request, upload)
            yield upload.body
        finally:
            self._release(upload)

    def _check_room(self, images: int) -> None:
        if self.images + images > self._settings.max_queue:
            raise RequestError(503, f"The queue of {self._settings.max_queue:,} images is full. Try again shortly.")

    async def _read(self, request: Request, upload: _Upload) -> None:
        full = f"The queue of {self.max_bytes:,} bytes is full. Try again shortly."
        try:
            async with upload.deadline:
                self._arriving.add(upload)
                async for chunk in request.stream():
                    if upload in self._arriving:
                        upload.add(chunk)
                        self.bytes += len(chunk)
                        self._make_room()
        except TimeoutError:
            raise RequestError(503, full) from None
        if upload not in self._arriving:  # it was dropped just as it ended
            raise RequestError(503, full)
        self._arriving.remove(upload)

    def _make_room(self) -> None:
        while self.bytes > self.max_bytes:
            dropped = max((one for one in self._arriving if one.size), key=_Upload.dispensability)
            self._release(dropped)
            dropped.deadline.reschedule(0)

    def _release(self, upload: _Upload) -> None:
        self._arriving.discard(upload)
        self.bytes -= upload.size
        upload.body, upload.size = bytearray(), 0
