"""The encoder and the language models, loaded only when an answer is not in a cache."""

from collections.abc import Callable, Sequence
from functools import cached_property

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location, concurrently, user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import LanguageModel, Prompt, Reply
from ladder_ray.core.settings import EncoderSettings, LanguageSettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.language import ActorBackend
from ladder_ray.models.encoder import Encoder, EncoderSource
from ladder_ray.models.language import language_model
from ladder_ray.models.language.backend import Backend
from ladder_ray.models.language.vllm import has_vllm
from ladder_ray.store.stages import Stage
from ladder_ray.store.texts import CachedTexts


class LazyEncoder:
    def __init__(self, settings: EncoderSettings, thrifty: Callable[[], bool], progress: Progress) -> None:
        self._settings, self._thrifty = settings, thrifty
        self.fingerprint = EncoderSource(settings).fingerprint()
        self.texts = CachedTexts(user_cache() / "texts" / self.fingerprint, self.load, progress)

    @cached_property
    def source(self) -> EncoderSource:
        return EncoderSource(self._settings, self._thrifty())

    def load(self) -> Encoder:
        return self._loaded

    @cached_property
    def _loaded(self) -> Encoder:
        return self.source.build()


class RememberingModel(LanguageModel):
    """Every reply is a finished stage, so a failure half way loses nothing."""

    def __init__(self, backend: Backend, stages: Location) -> None:
        backend.check()
        self.name, self.batch_size, self.release = backend.settings.model, backend.batch_size, backend.release
        self.fingerprint = digest(backend.revision(), backend.settings.max_tokens)
        self._backend, self._folder = backend, stages / "replies"

    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> list[Reply]:
        key = (self.fingerprint, reply.model_json_schema())
        stages = [Stage(self._folder, "reply", reply, key, prompt.text, prompt.images) for prompt in prompts]
        known = {at: kept for at, kept in enumerate(concurrently(Stage.load, stages)) if kept is not None}
        new = [at for at in range(len(prompts)) if at not in known]
        for place, answer in self._backend.replies([prompts[at] for at in new], reply):
            known[new[place]] = stages[new[place]].commit(answer)
        return [known[at] for at in range(len(prompts))]


def choose_language_model(
    settings: LanguageSettings, default: str | None, cluster: Cluster, stages: Location
) -> RememberingModel | None:
    """`default` stands for the model "auto" where vLLM can run. Weights go to an actor wherever there is a GPU."""
    if settings.endpoint:
        return RememberingModel(language_model(settings), stages)
    if not (settings.named or (settings.model and default)):
        return None
    vllm = settings.backend != "transformers" and has_vllm() and bool(cluster.gpus)
    if settings.backend == "vllm" and not vllm:
        lacking = "there is no GPU" if has_vllm() else "it is not installed. Install Ladder's gpu extra"
        raise InputError(f"The backend is set to vllm, and {lacking}.")
    if not (settings.named or vllm):
        return None
    update = {"model": settings.named or default, "backend": "vllm" if vllm else "transformers"}
    chosen = settings.model_copy(update=update)
    return RememberingModel(ActorBackend(chosen, cluster) if cluster.gpus else language_model(chosen), stages)
