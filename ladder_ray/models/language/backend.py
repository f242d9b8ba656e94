"""What every way of running a language model shares. A reply is JSON, checked against a schema; it is never run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from ladder_ray.core.arrays import chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.protocols import LanguageModel, Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.hub import from_pretrained, load_errors, pinned, quiet_transformers, revision
from ladder_ray.models.stored import folder_of

RETRY_TEMPERATURE = 0.7  # a greedy retry would only repeat the bad answer
RESUMES = "Finished stages are kept, so the same command carries on from here."


class TransientError(Exception):
    """This attempt failed, and another may not."""


@dataclass(frozen=True)
class Unanswered:
    """The fault lies with one prompt, so the others may still be answered."""

    reason: str
    is_final: bool = True  # whether another attempt would end the same way


class Backend(LanguageModel, ABC):
    batch_size = 1  # how many prompts `generate` gains by having together

    def __init__(self, settings: LanguageSettings) -> None:
        self.settings = settings
        self.failures = list[str]()  # why each attempt that was made again had failed

    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> list[Reply]:
        replies = {}
        for at, answer in self.replies(prompts, reply):
            if isinstance(answer, Unanswered):
                raise LadderError(f"The language model {self.settings.model} gave no answer: {answer.reason}.")
            replies[at] = answer
        return [replies[at] for at in range(len(prompts))]

    def replies(self, prompts: Sequence[Prompt], reply: type[Reply]) -> Iterator[tuple[int, Reply | Unanswered]]:
        """Each prompt's place and its reply, as they come. Only the prompts that failed are asked again."""
        schema, attempts = reply.model_json_schema(), self.settings.attempts
        for batch in chunks(len(prompts), self.batch_size):
            waiting = dict(enumerate(prompts[batch], batch.start))
            for attempt in range(attempts):
                is_last = attempt == attempts - 1
                try:
                    texts = self.generate(list(waiting.values()), schema, attempt)
                except TransientError as error:
                    if not is_last:
                        self.failures.append(str(error))
                        continue
                    failure = f"The language model {self.settings.model} failed {attempts} times; last, {error}."
                    raise LadderError(f"{failure} {RESUMES}") from error
                for at, text in zip(list(waiting), texts, strict=True):
                    answer = _parsed(text, reply) if isinstance(text, str) else text
                    if is_last or not isinstance(answer, Unanswered) or answer.is_final:
                        del waiting[at]
                        yield at, answer
                if not waiting:
                    break

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` if it can be known cheaply that the model will not load."""

    @abstractmethod
    def key(self) -> str:
        """What its replies are kept under. It changes when the model does, as far as can be known."""

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> Sequence[str | Unanswered]:
        """The text of each answer."""

    def pinned_settings(self) -> LanguageSettings:
        """The settings with which another process loads the very model that `key` names."""
        return self.settings

    def release(self) -> None:
        """Give up the memory and the GPUs that the model holds. It loads again if it is asked again."""


def _parsed(text: str, reply: type[Reply]) -> Reply | Unanswered:
    try:
        # A server that ignores the schema may wrap its JSON in prose or a code fence.
        return reply.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
    except ValidationError as error:
        reason = f"its answer did not fit the schema ({error.errors()[0]['msg']}): {text[:200]!r}"
        return Unanswered(reason, is_final=False)


class WeightsBackend(Backend):
    """One that loads the weights itself, from the hub or a folder."""

    def check(self) -> None:
        name = str(self.settings.model)
        with self._load_errors():
            from_pretrained(quiet_transformers().AutoConfig, name)
            if (folder := folder_of(name)) and not any(folder.glob("*.safetensors")):
                raise ValueError("the folder has no safetensors weights")

    def key(self) -> str:
        return digest(revision(str(self.settings.model)), self.settings.max_tokens)

    def pinned_settings(self) -> LanguageSettings:
        return self.settings.model_copy(update={"model": pinned(str(self.settings.model))})

    @cached_property
    def _sees(self) -> bool:
        return hasattr(from_pretrained(quiet_transformers().AutoConfig, str(self.settings.model)), "vision_config")

    def _takes_images(self, prompt: Prompt) -> bool:
        if prompt.images and not self._sees:
            raise InputError(f"The language model {self.settings.model} cannot see images. Choose a VLM.")
        return self._sees

    def _load_errors(self) -> AbstractContextManager[None]:
        return load_errors(f"The language model {self.settings.model} does not load")
