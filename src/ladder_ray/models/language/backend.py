"""What every way of running a language model shares. A reply is JSON, checked against a schema; it is never run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.protocols import LanguageModel, Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.hub import from_pretrained, load_errors, pinned, quiet_transformers, revision

RETRY_TEMPERATURE = 0.7  # a greedy retry would only repeat the bad answer
RESUMES = "Finished stages are kept, so the same command carries on from here."


class TransientError(Exception):
    """This attempt failed, and another may not."""


class Backend(LanguageModel, ABC):
    batch_size = 1  # how many prompts `generate` gains by having together

    def __init__(self, settings: LanguageSettings) -> None:
        self.settings = settings

    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> list[Reply]:
        replies = dict(self.replies(prompts, reply))
        return [replies[at] for at in range(len(prompts))]

    def replies(self, prompts: Sequence[Prompt], reply: type[Reply]) -> Iterator[tuple[int, Reply]]:
        """Each prompt's place and its reply, as they come. Only the prompts that failed are asked again."""
        schema, problem = reply.model_json_schema(), ""
        for batch in chunks(len(prompts), self.batch_size):
            waiting = dict(enumerate(prompts[batch], batch.start))
            for attempt in range(self.settings.attempts):
                try:
                    texts = self.generate(list(waiting.values()), schema, attempt)
                except TransientError as error:
                    problem = str(error)
                    continue
                for at, text in zip(list(waiting), texts, strict=True):
                    try:
                        # A server that ignores the schema may wrap its JSON in prose or a code fence.
                        yield at, reply.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
                        del waiting[at]
                    except ValidationError as error:
                        problem = f"its answer did not fit the schema ({error.errors()[0]['msg']}): {text[:200]!r}"
                if not waiting:
                    break
            else:
                raise LadderError(
                    f"The language model {self.settings.model} failed {self.settings.attempts} times; last, {problem}. "
                    + RESUMES
                )

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` if it can be known cheaply that the model will not load."""

    @abstractmethod
    def revision(self) -> tuple[object, ...]:
        """Changes when the model does, as far as can be known."""

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        """The text of each answer."""

    def pinned_settings(self) -> LanguageSettings:
        """The settings with which another process loads the very model that `revision` names."""
        return self.settings

    def release(self) -> None:
        """Give up the memory and the GPUs that the model holds. It loads again if it is asked again."""


class WeightsBackend(Backend):
    """One that loads the weights itself, from the hub or a folder."""

    def check(self) -> None:
        name = str(self.settings.model)
        with self._load_errors():
            from_pretrained(quiet_transformers().AutoConfig, name)
            if Path(name).is_dir() and not any(Path(name).glob("*.safetensors")):
                raise ValueError("the folder has no safetensors weights")

    def revision(self) -> tuple[object, ...]:
        return revision(str(self.settings.model))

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
