"""The gateway's way to the model's replicas."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError
from ray.serve.exceptions import RayServeException

from ladder_ray.serving.service import Outcome
from ladder_ray.web.errors import RequestError
from ladder_ray.web.listener import REQUEST_SECONDS

_TRIES = 3
_READY_SECONDS = 2
_GATHERING_SECONDS = 0.01  # the latency that a request may pay to share a call to a replica
_GATHERING_BYTES = 4 * 2**20  # Ray copies a call's arguments several times
_LOST = (RayActorError, RayServeException, ObjectLostError, OutOfMemoryError)


@dataclass
class _Call:
    files: list[bytes] = field(default_factory=list)
    full: asyncio.Event = field(default_factory=asyncio.Event)


class Replicas:
    """The `Model` behind a deployment's handle.

    A call through Ray Serve costs as much as a small network does, so requests that come together share one.
    """

    def __init__(self, handle: Any, batch_size: int) -> None:
        self._classify, self._answered, self._most = handle.classify, -float("inf"), max(1, batch_size // 2)
        self._open: tuple[_Call, asyncio.Task[list[Outcome]]] | None = None

    async def classify(self, files: Sequence[bytes]) -> list[Outcome]:
        if self._open is None or self._open[0].full.is_set():
            self._open = (call := _Call()), asyncio.create_task(self._when_gathered(call))
        call, answered = self._open
        start = len(call.files)
        call.files += files
        if len(call.files) >= self._most or sum(map(len, call.files)) >= _GATHERING_BYTES:
            call.full.set()
        return (await asyncio.shield(answered))[start : start + len(files)]  # one caller's leaving cancels no other

    async def ready(self) -> bool:
        if time.monotonic() - self._answered < _READY_SECONDS:  # a busy model is ready, though a probe would queue
            return True
        try:
            await asyncio.wait_for(self._ask([]), _READY_SECONDS)
        except (TimeoutError, RequestError):
            return False
        return True

    async def _when_gathered(self, call: _Call) -> list[Outcome]:
        asyncio.get_running_loop().call_later(_GATHERING_SECONDS, call.full.set)
        await call.full.wait()
        try:
            return await asyncio.wait_for(self._ask(call.files), REQUEST_SECONDS)
        except TimeoutError as error:
            raise RequestError(503, "No replica of the model answered in time. Try again shortly.") from error
        finally:
            call.files.clear()  # the last call stays in `_open`

    async def _ask(self, files: Sequence[bytes]) -> list[Outcome]:
        for _ in range(_TRIES):
            try:
                outcomes: list[Outcome] = await self._classify.remote(files)
            except _LOST:  # with its replica. Classifying changes nothing, so another may take it.
                continue
            self._answered = time.monotonic()
            return outcomes
        raise RequestError(503, "No replica of the model could answer. Try again shortly.")
