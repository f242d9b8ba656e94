"""Requests and responses of the Open Inference Protocol v2, in JSON and with Triton's binary tensor extension.

With the extension, the JSON is followed by the tensors' bytes, and a header gives the JSON's length. Each element of
a BYTES tensor has its length before it, in four bytes, little-endian.
"""

import base64
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from ladder_ray.core.answers import Answer
from ladder_ray.web.errors import RequestError

JSON_LENGTH = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")
_SPARE_VALUES = 10_000


@dataclass(frozen=True)
class Output:
    datatype: Literal["BYTES", "FP32", "INT32"]
    of: Callable[[Answer], Any]

    def pack(self, value: Any) -> bytes:
        if self.datatype == "BYTES":
            return _LENGTH.pack(len(content := str(value).encode())) + content
        return struct.pack("<f" if self.datatype == "FP32" else "<i", value)


OUTPUTS = {
    "label": Output("BYTES", lambda answer: answer.label),
    "confidence": Output("FP32", lambda answer: answer.confidence),
    "head": Output("INT32", lambda answer: answer.head),
    "slices": Output("BYTES", lambda answer: json.dumps(answer.slices, ensure_ascii=False)),
    "abstain": Output("INT32", lambda answer: int(bool(answer.abstain))),
    "outputs": Output("BYTES", lambda answer: json.dumps(answer.by_output(), ensure_ascii=False)),
}


def offered(*, multi_label: bool, abstains: bool) -> dict[str, Output]:
    optional = {"outputs": multi_label, "abstain": abstains}
    return {name: one for name, one in OUTPUTS.items() if optional.get(name, True)}


class Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class Input(BaseModel):
    name: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: Literal["BYTES"]
    data: list[str | list[str]] | None = None
    parameters: Parameters | None = None


class Wanted(BaseModel):
    name: str
    parameters: Parameters | None = None


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[Wanted] | None = Field(None, max_length=len(OUTPUTS))
    parameters: Parameters | None = None

    @property
    def count(self) -> int:
        return math.prod(self.inputs[0].shape)


def read_request(body: bytearray, json_length: str | None, max_images: int) -> InferRequest:
    """Parse the JSON and remove it from `body`, which is left with the bytes that follow it."""
    try:
        length = len(body) if json_length is None else int(json_length)
        # Parsed, millions of tiny values would take many times the bytes that the queue has counted for them.
        if body.count(b",", 0, length) > max_images + _SPARE_VALUES:
            raise RequestError(413, f"The JSON holds far more values than the limit of {max_images} images needs.")
        request = InferRequest.model_validate_json(body if json_length is None else body[:length])
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "The body"
        raise RequestError(400, f"{where}: {problem['msg']}. Send one BYTES tensor of image files.") from error
    except ValueError as error:
        raise RequestError(400, f"The header {JSON_LENGTH} is not a number.") from error
    for wanted in request.outputs or ():
        if wanted.name not in OUTPUTS:
            raise RequestError(400, f"There is no output {wanted.name[:80]!r}. There are {', '.join(OUTPUTS)}.")
    del body[:length]
    return request


def read_files(request: InferRequest, binary: bytearray) -> list[bytes]:
    """Take the files out of the request or of `binary`, so that only one copy waits for the model."""
    tensor = request.inputs[0]
    size = (tensor.parameters or Parameters()).binary_data_size
    if (size or 0) != len(binary):
        raise RequestError(400, f"binary_data_size is {size or 0:,}, and {len(binary):,} bytes follow the JSON.")
    elements = _from_json(tensor.data or ()) if size is None else _from_binary(binary)
    files = list(islice(elements, request.count + 1))
    if len(files) != request.count:
        raise RequestError(400, f"The tensor's elements do not fill its shape, {tensor.shape}, exactly.")
    tensor.data = None
    binary.clear()
    return files


def write_response(request: InferRequest, model: str, version: str, answers: Sequence[Answer]) -> tuple[bytes, bytes]:
    """The JSON, and the bytes to follow it."""
    outputs, binary, by_default = [], b"", (request.parameters or Parameters()).binary_data_output
    usual = offered(multi_label=any(one.outputs for one in answers), abstains=answers[0].abstain is not None)
    for wanted in request.outputs or [Wanted(name=name) for name in usual]:
        output, asked = OUTPUTS[wanted.name], (wanted.parameters or Parameters()).binary_data
        values = list(map(output.of, answers))
        tensor: dict[str, object] = {"name": wanted.name, "datatype": output.datatype, "shape": [len(values)]}
        if by_default if asked is None else asked:
            binary += (packed := b"".join(map(output.pack, values)))
            outputs.append(tensor | {"parameters": {"binary_data_size": len(packed)}})
        else:
            outputs.append(tensor | {"data": values})
    echoed = {} if request.id is None else {"id": request.id}
    return json.dumps({"model_name": model, "model_version": version, **echoed, "outputs": outputs}).encode(), binary


def _from_json(data: Sequence[str | list[str]]) -> Iterator[bytes]:
    try:
        for row in data:
            for text in [row] if isinstance(row, str) else row:
                yield base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise RequestError(400, "An element is not base64. Send the image itself: no URL is fetched.") from error


def _from_binary(binary: bytearray) -> Iterator[bytes]:
    end = 0
    while end < len(binary):
        start = end + _LENGTH.size
        end = start + int.from_bytes(binary[end:start], "little")
        if end > len(binary):
            raise RequestError(400, "An element's length runs past the end of the binary data.")
        yield bytes(memoryview(binary)[start:end])
