"""Language models for text and images. A reply is JSON, checked against a schema; it is never run."""

import base64
import io
import os
import time
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import torch
from PIL import Image
from pydantic import ValidationError

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.protocols import Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.hub import quiet_transformers
from ladder_ray.models.view import best_device

_RETRY_TEMPERATURE = 0.7  # a greedy retry would only repeat the bad answer
_LONGEST_PAUSE = 60


class _TransientError(Exception):
    """This attempt failed, and another may not."""


class Backend(ABC):
    def __init__(self, settings: LanguageSettings) -> None:
        self.settings = settings

    def ask(self, prompt: Prompt, reply: type[Reply]) -> Reply:
        schema, problem = reply.model_json_schema(), ""
        for attempt in range(self.settings.attempts):
            try:
                text = self._generate(prompt, schema, attempt)
                # A server that ignores the schema may wrap its JSON in prose or a code fence.
                return reply.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
            except ValidationError as error:
                problem = f"its answer did not fit the schema ({error.errors()[0]['msg']}): {text[:200]!r}"
            except _TransientError as error:
                problem = str(error)
        raise LadderError(
            f"The language model {self.settings.model} failed {self.settings.attempts} times; last, {problem}. "
            "Finished stages are kept, so the same command carries on from here."
        )

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` if it can be known cheaply that the model will not load."""

    @abstractmethod
    def _generate(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> str: ...


class EndpointBackend(Backend):
    """Any server with OpenAI's chat completions."""

    def check(self) -> None:
        if not self._key.isascii() or not self._key.isprintable():
            raise InputError(f"${self.settings.api_key_variable} holds characters that no API key has.")

    @property
    def _key(self) -> str:
        return os.environ.get(self.settings.api_key_variable, "").strip()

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
            "temperature": _RETRY_TEMPERATURE if attempt else 0,
        }
        url = f"{self.settings.endpoint}".rstrip("/") + "/chat/completions"
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            response = httpx.post(url, json=request, headers=headers, timeout=self.settings.timeout)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._pause(attempt, "")
            raise _TransientError(f"{url} did not answer ({first_line(error)})") from error
        if not response.is_success:
            body = response.text.replace(self._key, "[key]") if self._key else response.text
            problem = f"{url} answered {response.status_code}: {' '.join(body.split())[:300]}"
            if response.status_code < 500 and response.status_code not in (408, 429):
                raise LadderError(f"{problem}. Check the endpoint, the model and ${self.settings.api_key_variable}.")
            self._pause(attempt, response.headers.get("Retry-After", ""))
            raise _TransientError(problem)
        try:
            return str(response.json()["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError) as error:
            raise _TransientError(f"{url} sent no chat completion: {response.text[:200]!r}") from error

    def _pause(self, attempt: int, asked: str) -> None:
        if attempt + 1 < self.settings.attempts:
            time.sleep(min(_LONGEST_PAUSE, int(asked) if asked.isdecimal() else 2**attempt))


class TransformersBackend(Backend):
    """A model in this process, whose tokens are held to the schema as they are drawn."""

    def check(self) -> None:
        name = str(self.settings.model)
        try:
            quiet_transformers().AutoConfig.from_pretrained(name)
            if Path(name).is_dir() and not any(Path(name).glob("*.safetensors")):
                raise ValueError("the folder has no safetensors weights")
        except Exception as error:  # transformers and the hub raise many kinds
            raise self._refusal(error) from error

    def _refusal(self, error: Exception) -> InputError:
        return InputError(f"The language model {self.settings.model} does not load: {first_line(error)}")

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        import xgrammar

        transformers, name, device = quiet_transformers(), self.settings.model, best_device()
        try:
            sees = hasattr(transformers.AutoConfig.from_pretrained(name), "vision_config")
            loader = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
            model = loader.from_pretrained(name, dtype="auto" if device.type == "cuda" else torch.float32)
            processor = (transformers.AutoProcessor if sees else transformers.AutoTokenizer).from_pretrained(name)
            if sees and hasattr(processor.image_processor, "do_image_splitting"):
                processor.image_processor.do_image_splitting = False  # tiles of a thumbnail add only time
            tokens = xgrammar.TokenizerInfo.from_huggingface(
                processor.tokenizer if sees else processor, vocab_size=model.config.get_text_config().vocab_size
            )
        except Exception as error:
            raise self._refusal(error) from error
        return model.eval().to(device), processor, xgrammar.GrammarCompiler(tokens)

    def _generate(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> str:
        from xgrammar.contrib.hf import LogitsProcessor

        model, processor, compiler = self._loaded
        content: Any = prompt.text
        if hasattr(processor, "image_processor"):
            content = [{"type": "image", "image": Image.open(io.BytesIO(image))} for image in prompt.images]
            content.append({"type": "text", "text": prompt.text})
        elif prompt.images:
            raise InputError(f"The language model {self.settings.model} cannot see images. Choose a VLM.")
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(model.device)
        length, room = (
            inputs["input_ids"].shape[1],
            getattr(model.config.get_text_config(), "max_position_embeddings", None),
        )
        if room and length + self.settings.max_tokens > room:
            raise InputError(
                f"A prompt of {length} tokens and its answer do not fit in the {room} of {self.settings.model}. "
                "Lower discover.sentences."
            )
        sampling = {"do_sample": True, "temperature": _RETRY_TEMPERATURE} if attempt else {"do_sample": False}
        with torch.random.fork_rng(), torch.inference_mode():
            torch.manual_seed(attempt)
            output = model.generate(
                **inputs,
                **sampling,
                max_new_tokens=self.settings.max_tokens,
                logits_processor=[LogitsProcessor(compiler.compile_json_schema(schema, any_whitespace=False))],
            )
        return str(processor.decode(output[0, length:], skip_special_tokens=True))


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


def language_model(settings: LanguageSettings) -> Backend:
    return (EndpointBackend if settings.endpoint else TransformersBackend)(settings)
