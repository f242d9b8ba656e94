"""The HTTP application. It knows the model only as a `Model`, and nothing of Ray."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ladder_ray.web.access import Access
from ladder_ray.web.errors import RequestError
from ladder_ray.web.guard import Guard, refusal
from ladder_ray.web.serving import inference, predict
from ladder_ray.web.serving.service import Service


def gateway(service: Service, access: Access) -> FastAPI:
    limits = service.settings
    app = FastAPI(
        title="Ladder",
        version=version("ladder-ray"),
        description=f"A repaired image classifier. A request may hold {limits.max_images} images and "
        f"{limits.max_bytes:,} bytes, and an image {limits.max_pixels:,} pixels.",
        redoc_url=None,
    )
    app.include_router(predict.routes(service))
    app.include_router(inference.routes(service))
    app.add_middleware(Guard, access, service.settings.max_bytes, service.metrics.count_request)

    @app.get("/metrics", tags=["Ladder"], response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics.text(), media_type="text/plain; version=0.0.4")

    @app.exception_handler(RequestError)
    async def refused(_: Request, error: RequestError) -> Response:
        return refusal(error)

    @app.exception_handler(HTTPException)
    async def not_understood(_: Request, error: HTTPException) -> Response:
        response = refusal(RequestError(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def abandoned(*_: object) -> Response:
        return refusal(RequestError(400, "The caller left before the body was whole."))

    if access.token_hash:  # `Guard` checks it. This gives the page at /docs a place to type it in.
        described = app.openapi()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
    return app
