"""Which language model runs, and the cache of its replies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import LanguageModel, Prompt, Reply
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.language_actors import ActorBackend
from ladder_ray.models.language import language_model
from ladder_ray.models.language.backend import RESUMES, Backend, Unanswered
from ladder_ray.models.language.recorded import RecordedBackend
from ladder_ray.models.language.vllm import has_vllm, is_built_for_cpus
from ladder_ray.run.stages import Stage

_DEFAULT_MODEL_BYTES = 12 * 10**9  # of a GPU: 4 billion weights at 16 bits, and room for a cache
_MOST_UNANSWERED, _MOST_WITH_NO_ANSWER = 20, 5  # prompts, from which a model that mostly or always fails is given up


class CachedLanguageModel(LanguageModel):
    """Stores each reply in the run as it arrives, so a failure half way loses nothing.

    A prompt that the model will not answer is passed over, and the run keeps the reason.
    """

    def __init__(self, backend: Backend, stages: Location) -> None:
        backend.check()
        self.name, self.release = backend.pinned_settings().model, backend.release
        self.fingerprint = self._key = backend.key()
        self.failure: str | None = None  # why the audit went on without the model
        self._backend, self._folder = backend, stages / "replies"
        self._reasons = self._folder / f"unanswered-{digest(self._key)}"  # a file for each prompt
        self._answered, self._unanswered = 0, 0
        self._on_reply: Callable[[int], None] = lambda _: None

    @contextmanager
    def counting(self, progress: Progress, total: int, unit: str) -> Iterator[None]:
        """Show how many of the block's `total` prompts have been put to it."""
        before = self._answered + self._unanswered
        self._on_reply = lambda count: progress.advance(count - before, total, unit)
        try:
            yield
        finally:
            self._on_reply = lambda _: None

    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> list[Reply | None]:
        key = (self._key, reply.model_json_schema())
        stages = [Stage(self._folder, "reply", reply, key, prompt.text, prompt.images) for prompt in prompts]
        reasons = [self._reasons / stage.folder.name for stage in stages]
        answers = concurrently(Stage.load, stages)
        new = [at for at, answer in enumerate(answers) if answer is None]
        self._answered += len(prompts) - len(new)
        if isinstance(self._backend, RecordedBackend):  # which cannot try again
            new = [at for at in new if not reasons[at].is_file()]
        for place, answer in self._backend.replies([prompts[at] for at in new], reply):
            at = new[place]
            if isinstance(answer, Unanswered):
                self._count_unanswered(answer.reason)
                reasons[at].write(answer.reason.encode(errors="replace"))
            else:
                answers[at] = stages[at].commit(answer)
                reasons[at].remove()
                self._answered += 1
            self._on_reply(self._answered + self._unanswered)
        return answers

    def unanswered(self) -> list[str]:
        """The reason for each prompt of this run that has no reply."""
        return [(self._reasons / name).read().decode(errors="replace") for name in self._reasons.files()]

    def _count_unanswered(self, reason: str) -> None:
        self._unanswered += 1
        most = max(_MOST_UNANSWERED, self._answered + 1) if self._answered else _MOST_WITH_NO_ANSWER
        if self._unanswered >= most:
            raise LadderError(
                f"The language model {self.name} gave no answer to {self._unanswered} of "
                f"{self._unanswered + self._answered} prompts; last, {reason}. Choose another, or null. {RESUMES}"
            )


class DefaultLanguageModel(CachedLanguageModel):
    """One that the user did not ask for. If it does not run, the audit goes on without it."""

    def __init__(self, backend: Backend, stages: Location) -> None:
        super().__init__(backend, stages)
        # What was found without the model must not pass for its work, so each failure gives later audits a new key.
        self._failures = Stage(self._folder, "failures", int, self._key)
        if count := self._failures.load():
            self.fingerprint = digest(self._key, count)

    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> list[Reply | None]:
        if self.failure is None:
            try:
                return super().ask_all(prompts, reply)
            except LadderError as error:
                self.failure, self.name = str(error).removesuffix(RESUMES).strip(), None
                self._failures.commit((self._failures.load() or 0) + 1)
                self.release()
        return [None] * len(prompts)


def choose_language_model(
    settings: LanguageSettings, default: str | None, cluster: Cluster, stages: Location, *, in_driver: bool = False
) -> CachedLanguageModel | None:
    """`default` stands for the model "auto" where vLLM has a GPU.

    vLLM runs in actors, and so does any model on a GPU or, unless it is to stay `in_driver`, on a cluster.
    """
    if settings.endpoint or (settings.replies and settings.named):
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
    update = {"model": settings.named or default, "backend": "vllm" if vllm else "transformers", "replies": None}
    chosen = settings.model_copy(update=update)
    if not settings.named:
        try:
            return DefaultLanguageModel(ActorBackend(chosen, cluster, _DEFAULT_MODEL_BYTES // settings.gpus), stages)
        except InputError:  # as on a node that cannot reach the hub
            if settings != LanguageSettings():
                raise
            return None
    in_actors = vllm or cluster.gpus or not (cluster.is_local or in_driver)
    backend = ActorBackend(chosen, cluster) if in_actors else language_model(chosen)
    return CachedLanguageModel(backend, stages)
