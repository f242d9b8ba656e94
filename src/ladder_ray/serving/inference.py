"""The routes of the Open Inference Protocol v2, which KServe's and Triton's clients speak."""

from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from ladder_ray.core.answers import Answer
from ladder_ray.serving.service import Problem, RequestError, Service, complaint
from ladder_ray.serving.tensors import JSON_LENGTH, OUTPUTS, read_files, read_request, write_response

_EXAMPLE = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["an image file, in base64"]}]}
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses={"4XX": {"model": Problem}})

    def check(name: str) -> None:
        if name != service.settings.name:
            raise RequestError(404, f"There is no model {name[:80]!r}. This server has {service.settings.name!r}.")

    @router.get("")
    async def server_metadata() -> dict[str, object]:
        return {"name": "ladder", "version": version("ladder-ray"), "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def server_ready() -> JSONResponse:
        """Whether a model replica answers. The protocol says no with a 4xx."""
        ready = await service.model.ready()
        return JSONResponse({"ready": ready}, 200 if ready else 400)

    @router.get("/models/{name}")
    async def model_metadata(name: str) -> dict[str, object]:
        check(name)
        return {
            "name": name,
            "platform": "pytorch_safetensors",
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [{"name": title, "datatype": one.datatype, "shape": [-1]} for title, one in OUTPUTS.items()],
        }

    @router.get("/models/{name}/ready")
    async def model_ready(name: str) -> JSONResponse:
        check(name)
        ready = await service.model.ready()
        return JSONResponse({"name": name, "ready": ready}, 200 if ready else 400)

    @router.post("/models/{name}/infer", openapi_extra={"requestBody": _BODY})
    async def infer(name: str, request: Request) -> Response:
        """Classify a BYTES tensor of image files: in base64, or raw by the binary tensor extension."""
        check(name)
        with service.queueing():
            asked, binary = read_request(await request.body(), request.headers.get(JSON_LENGTH))
        service.check_count(asked.count)
        answers = await service.classify(read_files(asked, binary))
        if error := complaint(answers):
            raise error
        head, tail = write_response(asked, name, [one for one in answers if isinstance(one, Answer)])
        if tail:
            return Response(head + tail, headers={JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")
        return Response(head, media_type="application/json")

    return router
