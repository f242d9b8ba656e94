"""`POST /predict`: an image as the body, or several as a multipart form."""

from collections.abc import AsyncGenerator
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from ladder_ray.core.answers import Answer
from ladder_ray.serving.service import Service, refusal_error
from ladder_ray.web.errors import Problem, RequestError


class OutputPrediction(BaseModel):
    positive: bool = Field(description="Whether the probability is over this output's threshold.")
    probability: float
    head: int
    slices: list[str]
    abstain: bool | None = None


class Prediction(BaseModel):
    label: str
    confidence: float = Field(description="The probability that the head gives the label.")
    head: int = Field(description="Which head answered, from 0.")
    slices: list[str] = Field(description="The known weak slices that the image falls in, by what it shows.")
    abstain: bool | None = Field(None, description="Only if the bundle can abstain: whether a person should decide.")
    outputs: dict[str, OutputPrediction] = Field({}, description="Only from a multi-label model: each output's answer.")


class Predictions(BaseModel):
    predictions: list[Prediction] = Field(description="In the order of the images.")


class Partly(Problem):
    predictions: list[Prediction | None] = Field([], description="Null for each image that was refused.")


_CHUNK_BYTES = 2**20
_FILE = {"type": "string", "format": "binary"}
_BODY = {
    "application/octet-stream": {"schema": _FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": {"type": "array", "items": _FILE}}}},
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"model": Partly, "description": "A broken image or a wrong body."},
    413: {"model": Partly, "description": "Past the limit on bytes, pixels or images."},
    503: {"model": Problem, "description": "The queue is full."},
}


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Ladder"])

    @router.post(
        "/predict",
        response_model=Predictions,
        responses=_REFUSALS,
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
    )
    async def predict(request: Request) -> JSONResponse:
        """Classify the image in the body, or each file of a multipart form."""
        async with service.queue.received(request) as body:
            files = await _files(request.headers, body)
            body.clear()
            answers = await service.classify(files)
        predictions = [one.as_json() if isinstance(one, Answer) else None for one in answers]
        if error := refusal_error(answers):
            return JSONResponse({"error": str(error), "predictions": predictions}, error.status)
        return JSONResponse({"predictions": predictions})

    return router


async def _files(headers: Headers, body: bytearray) -> list[bytes]:
    kind, options = parse_options_header(headers.get("content-type"))
    if kind.lower() != b"multipart/form-data":
        return [bytes(body)] if body else []
    if b"--%b--" % options.get(b"boundary", b"") not in body:  # the parser would drop the last file in silence
        raise RequestError(400, "The form is cut short, or its boundary is not the one in its Content-Type.")
    try:
        form = await MultiPartParser(headers, _drained(body)).parse()
    except (FormParserError, MultiPartException) as error:
        raise RequestError(400, f"The form cannot be read: {error}") from error
    try:
        files = []
        for name, part in form.multi_items():
            if isinstance(part, str):
                raise RequestError(400, f"The field {name[:80]!r} is text. Send each image as a file, with a name.")
            files.append(await part.read())
        return files
    finally:
        await form.close()


async def _drained(body: bytearray) -> AsyncGenerator[bytes, None]:
    """The body in chunks, each removed as it is taken, so that the body and its files are not both held."""
    while chunk := bytes(body[:_CHUNK_BYTES]):
        del body[:_CHUNK_BYTES]
        yield chunk
