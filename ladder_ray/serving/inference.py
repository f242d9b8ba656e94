"""The routes of the Open Inference Protocol v2, which KServe's and Triton's clients speak."""

from importlib.metadata import version

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse

from ladder_ray.core.answers import Answer
from ladder_ray.serving.service import Service, refusal_error
from ladder_ray.serving.tensors import JSON_LENGTH, offered, read_files, read_request, write_response
from ladder_ray.web.errors import Problem, RequestError

_MODEL_VERSION = "1"  # a server has one bundle
_PLATFORM = "pytorch_torchscript"  # the only name for PyTorch that the protocol allows, and for information only
_EXAMPLE = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["an image file, in base64"]}]}
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Open Inference Protocol"], responses={"4XX": {"model": Problem}})

    async def check_name(name: str) -> None:
        if name != service.settings.name:
            raise RequestError(404, f"There is no model {name[:80]!r}. This server has {service.settings.name!r}.")

    async def check_version(version: str) -> None:
        if version != _MODEL_VERSION:
            raise RequestError(404, f"There is no version {version[:80]!r}. This server has {_MODEL_VERSION!r}.")

    @router.get("/v2")
    @router.get("/v2/", include_in_schema=False)  # as the protocol's OpenAPI file spells it
    async def server_metadata() -> dict[str, object]:
        return {"name": "ladder", "version": version("ladder-ray"), "extensions": ["binary_tensor_data"]}

    @router.get("/v2/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def server_ready() -> JSONResponse:
        """Whether a model replica answers. The protocol says no with a 4xx."""
        ready = await service.model.ready()
        return JSONResponse({"ready": ready}, 200 if ready else 400)

    router.include_router(_model_routes(service, "/v2/models/{name}"), dependencies=[Depends(check_name)])
    versioned = _model_routes(service, "/v2/models/{name}/versions/{version}")
    router.include_router(versioned, dependencies=[Depends(check_name), Depends(check_version)])
    return router


def _model_routes(service: Service, path: str) -> APIRouter:
    router, name = APIRouter(), service.settings.name
    outputs = offered(multi_label=service.multi_label, abstains=service.abstains)

    @router.get(path)
    async def model_metadata() -> dict[str, object]:
        return {
            "name": name,
            "versions": [_MODEL_VERSION],
            "platform": _PLATFORM,
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [{"name": title, "datatype": one.datatype, "shape": [-1]} for title, one in outputs.items()],
        }

    @router.get(f"{path}/ready")
    async def model_ready() -> JSONResponse:
        ready = await service.model.ready()
        return JSONResponse({"name": name, "ready": ready}, 200 if ready else 400)

    @router.post(f"{path}/infer", openapi_extra={"requestBody": _BODY})
    async def infer(request: Request) -> Response:
        """Classify a BYTES tensor of image files: in base64, or raw by the binary tensor extension."""
        async with service.queue.received(request) as body:
            asked = read_request(body, request.headers.get(JSON_LENGTH), service.settings.max_images)
            service.check_count(asked.count)
            answers = await service.classify(read_files(asked, body))
        if error := refusal_error(answers):
            raise error
        head, tail = write_response(asked, name, _MODEL_VERSION, [one for one in answers if isinstance(one, Answer)])
        if tail:
            return Response(head + tail, headers={JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")
        return Response(head, media_type="application/json")

    return router
