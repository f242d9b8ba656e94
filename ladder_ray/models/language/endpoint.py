"""A language model behind a server with OpenAI's chat completions."""

import base64
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.protocols import Prompt
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.language.backend import RESUMES, RETRY_TEMPERATURE, Backend, TransientError, Unanswered

_THINKING_TOKENS = 8192  # a reasoning model's limit covers its thinking as well as its answer
_SENT_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
# What a server may refuse, in the order in which it is given up, and the words of such a refusal.
_REFUSALS = {
    "max_tokens": ("max_tokens", "support"),
    "temperature": ("temperature",),
    "bounds": ("schema",),
    "response_format": ("response_format",),
}
# The words of a refusal that is about one prompt: a content filter's, or that of a limit on its size.
_OF_ONE_PROMPT = re.compile(
    r"content.?(?:filter|policy|management)|policy.?violation|moderation|safety|flagged|inappropriate|guardrail"
    r"|invalid.?(?:image|prompt)|image.?parse|unsupported.?image|context.?(?:length|window)|too (?:long|large)",
    re.IGNORECASE,
)


class EndpointBackend(Backend):
    def __init__(self, settings: LanguageSettings) -> None:
        super().__init__(settings)
        self._url, _, query = str(settings.endpoint).partition("?")
        self._query, self._refused = dict(parse_qsl(query)), set[str]()

    def check(self) -> None:
        if not self._key.isascii() or not self._key.isprintable():
            raise InputError(f"${self.settings.api_key_variable} holds characters that no API key has.")

    def key(self) -> str:
        return self.settings.served_key

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str | Unanswered]:
        return [self._generate(prompt, schema, attempt) for prompt in prompts]

    @property
    def _key(self) -> str:
        return os.environ.get(self.settings.api_key_variable, "").strip()

    @cached_property
    def _client(self) -> Any:
        import openai  # here, because it takes a second

        return openai.OpenAI(
            base_url=self._url.rstrip("/").removesuffix("/chat/completions"),
            default_query=self._query,
            api_key="set for each request",
            timeout=self.settings.timeout,
            max_retries=self.settings.attempts - 1,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._authorise]}),
        )

    def _authorise(self, request: Any) -> None:
        """The client adds headers from the OPENAI_* variables, which are not meant for this server."""
        for name in set(request.headers) - set(_SENT_HEADERS):
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
            if "api-version" in self._query:  # Azure's deployments read a key from here
                request.headers["api-key"] = self._key

    def _generate(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> str | Unanswered:
        import openai

        try:
            completion = self._client.chat.completions.create(**self._request(prompt, schema, attempt))
            choice = completion.choices[0]
            if choice.finish_reason == "content_filter":
                return Unanswered("the server's content filter withheld the answer")
            text, refusal = choice.message.content, choice.message.refusal
        except openai.APIStatusError as error:
            body, status = " ".join(error.response.text.split()), error.status_code
            if status == 413 or (status in (400, 403, 422, 451) and _OF_ONE_PROMPT.search(body)):
                return Unanswered(f"the server answered {status}: {self._quoted(body)}")
            named = (part for part, words in _REFUSALS.items() if all(word in body.lower() for word in words))
            if status in (400, 422) and (part := next((one for one in named if one not in self._refused), None)):
                self._refused.add(part)
                return self._generate(prompt, schema, attempt)
            passing = status >= 500 or status in (408, 429)
            advice = RESUMES if passing else f"Check the endpoint, the model and ${self.settings.api_key_variable}."
            raise LadderError(f"{self._url} answered {status}: {self._quoted(body)}. {advice}") from error
        except openai.APIConnectionError as error:
            raise LadderError(
                f"The language model {self.settings.model} failed {self.settings.attempts} times; last, "
                f"{self._url} did not answer ({first_line(error.__cause__ or error)}). {RESUMES}"
            ) from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise TransientError(f"{self._url} sent no chat completion") from error
        if text:
            return str(text)
        if refusal:
            return Unanswered(f"it refused: {self._quoted(str(refusal))}")
        if choice.finish_reason == "length":
            return Unanswered(
                "it used up its tokens before it answered, so raise its max_tokens setting", is_final=False
            )
        return Unanswered("its answer was empty", is_final=False)

    def _quoted(self, said: str) -> str:
        """The start of what the server said, without any key that it repeats."""
        keys = [value for name, value in self._query.items() if name != "api-version"]
        for key in filter(None, (self._key, *keys)):
            said = said.replace(key, "[key]")
        return said[:300]

    def _request(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> dict[str, Any]:
        pictures = [
            {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + base64.b64encode(image).decode()}}
            for image in prompt.images
        ]
        # For a server that ignores `response_format`. Shown the schema itself, a small model answers with it.
        text = f"Answer with JSON alone, of this form: {outline(schema, schema.get('$defs', {}))}\n\n{prompt.text}"
        binding = {"name": "reply", "strict": True, "schema": _strict(schema, bounded="bounds" not in self._refused)}
        content = [*pictures, {"type": "text", "text": text}] if pictures else text
        request = {
            "model": self.settings.model,
            "messages": [{"role": "user", "content": content}],
            "response_format": {"type": "json_schema", "json_schema": binding},
            "max_tokens": self.settings.max_tokens,
            "temperature": RETRY_TEMPERATURE if attempt else 0,
        }
        if "max_tokens" in self._refused:
            request["max_completion_tokens"] = self.settings.max_tokens + _THINKING_TOKENS
        return {name: value for name, value in request.items() if name not in self._refused}


def _strict(schema: Any, *, bounded: bool) -> Any:
    """As OpenAI's strict mode wants it: every object closed, and all its properties required."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False, "required": [*schema["properties"]]} if "properties" in schema else {}
    return {key: _strict(one, bounded=bounded) for key, one in schema.items() if bounded or key not in _BOUNDS} | closed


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
