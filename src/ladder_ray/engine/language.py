"""A language model in a Ray actor, which holds its GPUs from the first question until it is released."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.protocols import Prompt
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained, is_a_death
from ladder_ray.engine.reach import Reach
from ladder_ray.models.language import language_model
from ladder_ray.models.language.backend import Backend, TransientError

_SECONDS_TO_STOP = 60


class LanguageActor:
    def __init__(self, settings: LanguageSettings, reach: Reach) -> None:
        reach.check()
        self._backend = language_model(settings)

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        return self._backend.generate(prompts, schema, attempt)

    def release(self) -> None:
        self._backend.release()


class ActorBackend(Backend):
    def __init__(self, settings: LanguageSettings, cluster: Cluster) -> None:
        super().__init__(settings)
        self._cluster, self._hosted = cluster, language_model(settings)
        self._gpus = settings.gpus if settings.backend == "vllm" else 1
        self._actor: Any = None
        self.batch_size = self._hosted.batch_size
        cluster.at_exit(self.release)

    def check(self) -> None:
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
                self._cluster.await_gpus(1, self._gpus)
                actor = ray.remote(LanguageActor).options(num_cpus=0, num_gpus=self._gpus)
                self._actor = actor.remote(self._hosted.pinned_settings(), self._cluster.reach)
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
