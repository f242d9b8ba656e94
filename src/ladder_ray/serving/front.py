"""The gateway as a Ray Serve deployment. There is one, so that its queue and its metrics are the whole service's."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError
from ray.serve.exceptions import RayServeException

from ladder_ray.core.settings import ServeSettings
from ladder_ray.serving.access import Access
from ladder_ray.serving.gateway import gateway
from ladder_ray.serving.loopback import confine_replica
from ladder_ray.serving.service import Card, Outcome, RequestError, Service

_TRIES = 3
_READY_SECONDS = 2
_LOST = (RayActorError, RayServeException, ObjectLostError, OutOfMemoryError)


class Replicas:
    """The `Model` behind a deployment's handle."""

    def __init__(self, handle: Any) -> None:
        self._classify, self._answered = handle.classify, -float("inf")

    async def classify(self, files: Sequence[bytes]) -> list[Outcome]:
        for _ in range(_TRIES):
            try:
                outcomes: list[Outcome] = await self._classify.remote(files)
            except _LOST:  # with its replica. Classifying changes nothing, so another may take it.
                continue
            self._answered = time.monotonic()
            return outcomes
        raise RequestError(503, "No replica of the model could answer. Try again shortly.")

    async def ready(self) -> bool:
        if time.monotonic() - self._answered < _READY_SECONDS:  # a busy model is ready, though a probe would queue
            return True
        try:
            await asyncio.wait_for(self.classify([]), _READY_SECONDS)
        except (TimeoutError, RequestError):
            return False
        return True


class Gateway:
    def __init__(self, model: Any, card: Card, settings: ServeSettings, access: Access) -> None:
        confine_replica()
        self._app = gateway(Service(Replicas(model), card, settings), access)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app
