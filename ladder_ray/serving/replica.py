"""One copy of the model. It decodes images as they come, and runs together those that are waiting."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import serve

from ladder_ray.core.answers import Refusal
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import ServeSettings
from ladder_ray.engine.hardware import check_assigned_gpus
from ladder_ray.lifecycle.predictor import Predictor, Prepared
from ladder_ray.run.bundle import read_bundle
from ladder_ray.serving.loopback import confine_replica
from ladder_ray.serving.service import Outcome

_GATHERING_SECONDS = 0.005  # the latency that a request may pay to share a batch


class Model:
    def __init__(
        self, folder: Location, fingerprint: str, code: str | None, settings: ServeSettings, decoders: int
    ) -> None:
        confine_replica()
        check_assigned_gpus()
        bundle = read_bundle(folder, code)
        if bundle.fingerprint != fingerprint:
            raise InputError(f"{folder} has changed since it was deployed, and replicas must agree. Deploy it again.")
        self._predictor, self._max_pixels = Predictor(bundle), settings.max_pixels
        self._decoders, self._network = ThreadPoolExecutor(decoders), ThreadPoolExecutor(1)
        batched: Any = self._batched
        batched.set_max_batch_size(settings.batch_size)

    async def classify(self, files: Sequence[bytes]) -> list[Outcome]:
        return await asyncio.gather(*map(self._classify, files))

    async def _classify(self, file: bytes) -> Outcome:
        prepared = await asyncio.wrap_future(self._decoders.submit(self._predictor.prepare, file, self._max_pixels))
        return Outcome(prepared, 0) if isinstance(prepared, Refusal) else await self._batched(prepared)

    @serve.batch(batch_wait_timeout_s=_GATHERING_SECONDS)
    async def _batched(self, batch: list[Prepared]) -> list[Outcome]:
        answers = await asyncio.wrap_future(self._network.submit(self._predictor.answer, batch))
        return [Outcome(answer, len(batch)) for answer in answers]
