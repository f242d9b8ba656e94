"""The gateway as a Ray Serve deployment. There is one, so that its queue and its metrics are the whole service's."""

from typing import Any

from fastapi import FastAPI

from ladder_ray.core.settings import ServeSettings
from ladder_ray.serving.gateway import gateway
from ladder_ray.serving.loopback import confine_replica
from ladder_ray.serving.replicas import Replicas
from ladder_ray.serving.service import BundleInfo, Service
from ladder_ray.web.access import Access


class Gateway:
    def __init__(self, model: Any, info: BundleInfo, settings: ServeSettings, access: Access) -> None:
        confine_replica()
        self._app = gateway(Service(Replicas(model, settings.batch_size), info, settings), access)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app
