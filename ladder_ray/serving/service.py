"""What the routes share: the way to the model, the queue before it, and the counts of what passed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ladder_ray.core.answers import Answer, Refusal
from ladder_ray.core.settings import ServeSettings
from ladder_ray.serving.metrics import Metrics
from ladder_ray.serving.queue import Queue
from ladder_ray.serving.saving import Saver
from ladder_ray.web.errors import RequestError


@dataclass(frozen=True)
class BundleInfo:
    """All that the gateway knows of the bundle."""

    heads: int
    slices: tuple[str, ...]
    multi_label: bool = False
    causes: Mapping[str, str] = field(default_factory=dict)  # their names, by their ids
    abstains: bool = False


@dataclass(frozen=True)
class Outcome:
    answer: Answer | Refusal
    batch: int  # how many images went through the network together


class Model(Protocol):
    async def classify(self, files: Sequence[bytes]) -> list[Outcome]: ...

    async def ready(self) -> bool: ...


class Service:
    def __init__(self, model: Model, info: BundleInfo, settings: ServeSettings) -> None:
        self.model, self.settings, self.queue = model, settings, Queue(settings)
        self.metrics, self.multi_label = Metrics(info.heads, info.slices, self.queue, info.causes), info.multi_label
        self._saver, self.abstains = Saver(settings), info.abstains

    def check_count(self, images: int) -> None:
        if not images:
            raise RequestError(400, "The request holds no image.")
        if images > (limit := self.settings.max_images):
            raise RequestError(413, f"The request holds {images:,} images, over the limit of {limit}.")

    async def classify(self, files: Sequence[bytes]) -> list[Answer | Refusal]:
        self.check_count(len(files))
        with self.queue.holding(len(files)):
            outcomes = await self.model.classify(files)
        for outcome in outcomes:
            if isinstance(outcome.answer, Answer):
                self.metrics.count_image(outcome.answer, outcome.batch)
        await self._saver.save(
            [file for file, one in zip(files, outcomes, strict=True) if isinstance(one.answer, Answer)]
        )
        return [outcome.answer for outcome in outcomes]


def refusal_error(answers: Sequence[Answer | Refusal]) -> RequestError | None:
    """Names each image that was refused, and why."""
    refused = {at: one for at, one in enumerate(answers) if isinstance(one, Refusal)}
    if not refused:
        return None
    names = {at: f"Image {at + 1} of {len(answers)}" if len(answers) > 1 else "The image" for at in refused}
    message = " ".join(f"{names[at]} cannot be used: {one.reason.rstrip('.')}." for at, one in refused.items())
    return RequestError(413 if all(one.too_large for one in refused.values()) else 400, message)
