"""The HTTP application. It knows the model only as a `Model`, and nothing of Ray."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse

from ladder_ray.serving import inference, predict
from ladder_ray.serving.docs import docs_page
from ladder_ray.serving.service import Service
from ladder_ray.web.access import Access
from ladder_ray.web.guard import Guard, refuse_in_json

_PUBLIC = r"/docs|/openapi\.json|/v2/health/(live|ready)"  # probes and browsers send no token


def gateway(service: Service, access: Access) -> FastAPI:
    limits = service.settings
    app = FastAPI(
        title="Ladder",
        version=version("ladder-ray"),
        description=f"A repaired image classifier. A request may hold {limits.max_images} images and "
        f"{limits.max_bytes:,} bytes, and an image {limits.max_pixels:,} pixels.",
        docs_url=None,  # FastAPI's own pages run a third party's script
        redoc_url=None,
    )
    app.include_router(predict.routes(service))
    app.include_router(inference.routes(service))
    app.add_middleware(Guard, access, _PUBLIC, service.settings.max_bytes, service.metrics.count_request)

    @app.get("/metrics", tags=["Ladder"], response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics.text(), media_type="text/plain; version=0.0.4")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(docs_page(app.openapi()), headers={"Content-Security-Policy": "default-src 'none'"})

    refuse_in_json(app)
    if access.token_hash:  # `Guard` checks it. This tells a generated client to send it.
        described = app.openapi()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
    return app
