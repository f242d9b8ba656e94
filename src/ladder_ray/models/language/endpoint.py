"""A language model behind a server with OpenAI's chat completions."""

import base64
import os
import time
from collections.abc import Sequence
from typing import Any

import httpx

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.protocols import Prompt
from ladder_ray.models.language.backend import RETRY_TEMPERATURE, Backend, TransientError

_LONGEST_PAUSE = 60


class EndpointBackend(Backend):
    def check(self) -> None:
        if not self._key.isascii() or not self._key.isprintable():
            raise InputError(f"${self.settings.api_key_variable} holds characters that no API key has.")

    def revision(self) -> tuple[object, ...]:
        return self.settings.model, self.settings.endpoint

    @property
    def _key(self) -> str:
        return os.environ.get(self.settings.api_key_variable, "").strip()

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        return [self._generate(prompt, schema, attempt) for prompt in prompts]

    def _generate(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> str:
        pictures = [
            {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + base64.b64encode(image).decode()}}
            for image in prompt.images
        ]
        # For a server that ignores `response_format`. Shown the schema itself, a small model answers with it.
        text = f"Answer with JSON alone, of this form: {outline(schema, schema.get('$defs', {}))}\n\n{prompt.text}"
        request = {
            "model": self.settings.model,
            "messages": [
                {"role": "user", "content": [*pictures, {"type": "text", "text": text}] if pictures else text}
            ],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            "max_tokens": self.settings.max_tokens,
            "temperature": RETRY_TEMPERATURE if attempt else 0,
        }
        url = f"{self.settings.endpoint}".rstrip("/") + "/chat/completions"
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            response = httpx.post(url, json=request, headers=headers, timeout=self.settings.timeout)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._pause(attempt, "")
            raise TransientError(f"{url} did not answer ({first_line(error)})") from error
        if not response.is_success:
            body = response.text.replace(self._key, "[key]") if self._key else response.text
            problem = f"{url} answered {response.status_code}: {' '.join(body.split())[:300]}"
            if response.status_code < 500 and response.status_code not in (408, 429):
                raise LadderError(f"{problem}. Check the endpoint, the model and ${self.settings.api_key_variable}.")
            self._pause(attempt, response.headers.get("Retry-After", ""))
            raise TransientError(problem)
        try:
            return str(response.json()["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError) as error:
            raise TransientError(f"{url} sent no chat completion: {response.text[:200]!r}") from error

    def _pause(self, attempt: int, asked: str) -> None:
        if attempt + 1 < self.settings.attempts:
            time.sleep(min(_LONGEST_PAUSE, int(asked) if asked.isdecimal() else 2**attempt))


def outline(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    """The form of a reply, such as `{"tags": [<string, 1 to 20 characters>, ... <1 to 3 items>]}`."""
    if "$ref" in schema:
        return outline(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if schema["type"] == "object":
        fields = (f'"{name}": {outline(field, definitions)}' for name, field in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    if schema["type"] == "array":
        count = f" <{schema.get('minItems', 0)} to {schema['maxItems']} items>" if "maxItems" in schema else ""
        return f"[{outline(schema['items'], definitions)}, ...{count}]"
    length = f", {schema.get('minLength', 0)} to {schema['maxLength']} characters" if "maxLength" in schema else ""
    return f"<{schema['type']}{length}>"
