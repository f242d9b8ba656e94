"""The encoder and the language models, loaded only when an answer is not in a cache."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import Prompt, Reply
from ladder_ray.core.settings import EncoderSettings, LanguageSettings
from ladder_ray.models.encoder import Encoder, EncoderSource
from ladder_ray.models.language import Backend, language_model
from ladder_ray.store.stages import Stage
from ladder_ray.store.texts import CachedTexts


class LazyEncoder:
    def __init__(self, settings: EncoderSettings, thrifty: Callable[[], bool], progress: Progress) -> None:
        self._settings, self._thrifty = settings, thrifty
        self.fingerprint = EncoderSource(settings).fingerprint()
        self.texts = CachedTexts(_user_cache() / "texts" / self.fingerprint, self.load, progress)

    @cached_property
    def source(self) -> EncoderSource:
        return EncoderSource(self._settings, self._thrifty())

    def load(self) -> Encoder:
        return self._loaded

    @cached_property
    def _loaded(self) -> Encoder:
        return self.source.build()


class RememberingModel:
    """A `LanguageModel` whose every reply is a finished stage, so a failure half way loses nothing."""

    def __init__(self, settings: LanguageSettings, stages: Location) -> None:
        self.fingerprint = digest(settings.model, settings.endpoint, settings.max_tokens)
        self._settings, self._stages = settings, stages
        self._backend: Backend = language_model(settings)
        self._backend.check()

    def ask(self, prompt: Prompt, reply: type[Reply]) -> Reply:
        inputs = (self.fingerprint, prompt.text, prompt.images, reply.model_json_schema())
        return Stage(self._stages / "replies", "reply", reply, *inputs).load_or(
            lambda: self._backend.ask(prompt, reply)
        )

    def unload(self) -> None:
        self._backend = language_model(self._settings)


def _user_cache() -> Location:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ladder")
    return Location.of(os.environ.get("LADDER_CACHE") or usual)
