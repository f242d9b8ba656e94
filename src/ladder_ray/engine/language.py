"""Where a language model runs, and the cache of its replies. An actor holds its GPUs until it is released."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.protocols import LanguageModel, Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained, is_a_death
from ladder_ray.engine.worker_check import WorkerCheck
from ladder_ray.models.language import language_model
from ladder_ray.models.language.backend import Backend, TransientError
from ladder_ray.models.language.vllm import has_vllm, is_built_for_cpus
from ladder_ray.store.stages import Stage

_SECONDS_TO_STOP = 60


class LanguageActor:
    def __init__(self, settings: LanguageSettings, worker_check: WorkerCheck) -> None:
        worker_check.check()
        self._backend = language_model(settings)

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        return self._backend.generate(prompts, schema, attempt)

    def release(self) -> None:
        self._backend.release()


class ActorBackend(Backend):
    def __init__(self, settings: LanguageSettings, cluster: Cluster) -> None:
        super().__init__(settings)
        self._cluster, self._hosted = cluster, language_model(settings)
        self._gpus = (settings.gpus if settings.backend == "vllm" else 1) if cluster.gpus else 0
        self._actor: Any = None
        self.batch_size = self._hosted.batch_size
        cluster.at_exit(self.release)

    def check(self) -> None:
        if self.settings.backend == "vllm" and self.settings.gpus > 1 and not self._gpus:
            raise InputError(f"{self.settings.model} is to run on {self.settings.gpus} GPUs, and there is none.")
        if self._gpus > (most := self._cluster.gpus_on_one_node):
            raise InputError(
                f"{self.settings.model} is to run on {self._gpus} GPUs of one node, and none has over {most}."
            )
        self._hosted.check()

    def revision(self) -> tuple[object, ...]:
        return self._hosted.revision()

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        with self._cluster.working(), explained(f"The language model {self.settings.model}", self._cluster.log):
            import ray

            if self._actor is None:
                if self._gpus:
                    self._cluster.await_gpus(1, self._gpus)
                actor = ray.remote(LanguageActor).options(num_cpus=0, num_gpus=self._gpus)
                self._actor = actor.remote(self._hosted.pinned_settings(), self._cluster.worker_check)
            try:
                return list(ray.get(self._actor.generate.remote(prompts, schema, attempt)))
            except ray.exceptions.RayError as error:
                if not is_a_death(error):
                    raise
                self._actor, death = None, error
        raise TransientError(f"its worker died ({first_line(death)})")

    def release(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            with self._cluster.working():
                import ray

                with suppress(ray.exceptions.RayError):
                    ray.get(actor.release.remote(), timeout=_SECONDS_TO_STOP)
                ray.kill(actor)


class CachedLanguageModel(LanguageModel):
    """Stores each reply in the run as it arrives, so a failure half way loses nothing."""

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
) -> CachedLanguageModel | None:
    """`default` stands for the model "auto" where vLLM has a GPU. vLLM, and any model on a GPU, runs in an actor."""
    if settings.endpoint:
        return CachedLanguageModel(language_model(settings), stages)
    if not (settings.named or (settings.model and default)):
        return None
    vllm = settings.backend == "vllm" or (settings.backend == "auto" and has_vllm() and bool(cluster.gpus))
    if vllm and not has_vllm():
        raise InputError("The backend is set to vllm, and it is not installed. Install Ladder's gpu extra.")
    if vllm and not (cluster.gpus or is_built_for_cpus()):
        raise InputError("The backend is set to vllm, there is no GPU, and this vLLM was not built for CPUs.")
    if not (settings.named or (vllm and cluster.gpus)):
        return None
    update = {"model": settings.named or default, "backend": "vllm" if vllm else "transformers"}
    chosen = settings.model_copy(update=update)
    backend = ActorBackend(chosen, cluster) if vllm or cluster.gpus else language_model(chosen)
    return CachedLanguageModel(backend, stages)
