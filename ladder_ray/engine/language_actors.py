"""A language model in Ray actors: a Ray Data pool for a set of images, and one actor that stays for other questions."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, TypeAdapter

from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.protocols import Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.engine.cluster import Cluster, Pool
from ladder_ray.engine.failures import explained, is_a_death
from ladder_ray.engine.hardware import share_cores
from ladder_ray.engine.pools import Row, on_actors, until_done
from ladder_ray.engine.worker_check import WorkerCheck
from ladder_ray.models.language import language_model
from ladder_ray.models.language.backend import Backend, TransientError, Unanswered
from ladder_ray.models.language.vllm import require_room

_SECONDS_TO_STOP = 60
_A_LITTLE_CPU = 0.01  # which keeps an actor off a head that takes no tasks


@dataclass(frozen=True)
class _Answered:
    first: int  # the place of the batch's first prompt
    answers: list[tuple[int, str | Unanswered]]
    failures: list[str]  # for the driver's log, which a worker's output does not reach


_ANSWERED = TypeAdapter(_Answered)


class LanguageActor:
    def __init__(self, settings: LanguageSettings, worker_check: WorkerCheck, needs: int) -> None:
        """It `needs` so many bytes of its GPU, if that is known."""
        import ray

        worker_check.check()
        if not ray.get_gpu_ids():
            share_cores(1)
        if needs:
            require_room(settings, needs)
        self._backend = language_model(settings)

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> Sequence[str | Unanswered]:
        return self._backend.generate(prompts, schema, attempt)

    def release(self) -> None:
        self._backend.release()


class CaptionActor(LanguageActor):
    """One of a pool. A row holds a batch of prompts, each with one image."""

    def __init__(self, reply: type[BaseModel], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._reply = reply

    def __del__(self) -> None:
        """Ray Data ends an actor by dropping it, and vLLM's own processes must give up the GPUs."""
        with suppress(AttributeError):  # it never started
            self.release()

    def __call__(self, row: Row) -> Row:
        prompts = [Prompt(str(text), (image,)) for text, image in zip(row["texts"], row["images"], strict=True)]
        answers = [
            (row["first"] + at, answer if isinstance(answer, Unanswered) else answer.model_dump_json())
            for at, answer in self._backend.replies(prompts, self._reply)
        ]
        batch = _Answered(row["first"], answers, self._backend.failures)
        self._backend.failures = []
        return {"answered": _ANSWERED.dump_json(batch).decode()}


class ActorBackend(Backend):
    def __init__(self, settings: LanguageSettings, cluster: Cluster, needs: int = 0) -> None:
        super().__init__(settings)
        self._needs = needs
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

    def key(self) -> str:
        return self._hosted.key()

    def pinned_settings(self) -> LanguageSettings:
        return self._hosted.pinned_settings()

    def replies(self, prompts: Sequence[Prompt], reply: type[Reply]) -> Iterator[tuple[int, Reply | Unanswered]]:
        """Several batches of images go to a pool, unless the model is loaded already."""
        if self._actor or len(prompts) <= self.batch_size or any(len(prompt.images) != 1 for prompt in prompts):
            yield from super().replies(prompts, reply)
            return
        blocks = {batch.start: _row(batch.start, prompts[batch]) for batch in chunks(len(prompts), self.batch_size)}
        for answers in until_done(self._cluster, self._title, blocks, partial(self._run_pool, reply)):
            for at, answer in answers:
                yield at, answer if isinstance(answer, Unanswered) else reply.model_validate_json(answer)

    def _run_pool(
        self, reply: type[Reply], blocks: list[pa.Table]
    ) -> Iterator[tuple[int, list[tuple[int, str | Unanswered]]]]:
        """It has an actor for each share of the GPUs that the model needs or, with none, for each node."""
        room = self._cluster.gpus // self._gpus if self._gpus else self._cluster.nodes_with_cpus
        pool = Pool(max(1, room), self._cpus, self._gpus)
        for row in on_actors(blocks, CaptionActor, (reply, *self._arguments()), pool):
            batch = _ANSWERED.validate_json(row["answered"])
            for failure in batch.failures:
                print(f"{self._title} was asked again: {failure}")
            yield batch.first, batch.answers

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> Sequence[str | Unanswered]:
        with self._cluster.working(), explained(self._title, self._cluster.log):
            import ray

            if self._actor is None:
                actor = ray.remote(LanguageActor).options(num_cpus=self._cpus, num_gpus=self._gpus)
                self._actor = actor.remote(*self._arguments())
            try:
                return list(ray.get(self._actor.generate.remote(prompts, schema, attempt)))
            except ray.exceptions.RayError as error:
                traceback.print_exc()
                if isinstance(error, TransientError):  # its engine died, and the next attempt starts another
                    death = str(getattr(error, "cause", error))
                elif is_a_death(error):
                    self._actor, death = None, f"its worker died ({first_line(error)})"
                else:
                    raise
        raise TransientError(death)

    def release(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            with self._cluster.working():
                import ray

                with suppress(ray.exceptions.RayError):
                    ray.get(actor.release.remote(), timeout=_SECONDS_TO_STOP)
                ray.kill(actor)

    @property
    def _title(self) -> str:
        return f"The language model {self.settings.model}"

    @property
    def _cpus(self) -> float:
        return 0 if self._gpus else _A_LITTLE_CPU

    def _arguments(self) -> tuple[LanguageSettings, WorkerCheck, int]:
        """For a new actor, once there is room for it."""
        if self._gpus:
            self._cluster.await_gpus(1, self._gpus)
        return self.pinned_settings(), self._cluster.worker_check, self._needs


def _row(first: int, prompts: Sequence[Prompt]) -> pa.Table:
    texts, images = [one.text for one in prompts], [one.images[0] for one in prompts]
    return pa.Table.from_pylist([{"first": first, "texts": texts, "images": images}])
