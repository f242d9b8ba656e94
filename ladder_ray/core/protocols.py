"""The interfaces that the pipeline passes to the methods, so that they depend on no model library, file or Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from pydantic import BaseModel

from ladder_ray.core.arrays import Floats

Reply = TypeVar("Reply", bound=BaseModel)
T = TypeVar("T")
U = TypeVar("U")


class TextEmbedder(Protocol):
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """n texts -> (n, embedding), each of length 1"""


@dataclass(frozen=True)
class Prompt:
    text: str
    images: tuple[bytes, ...] = ()  # JPEG files


class LanguageModel(Protocol):
    def ask_all(self, prompts: Sequence[Prompt], reply: type[Reply]) -> Sequence[Reply | None]:
        """Answer each with data that fits `reply`, or with None if the model will not, or raise `LadderError`."""

    def ask(self, prompt: Prompt, reply: type[Reply]) -> Reply | None:
        return self.ask_all([prompt], reply)[0]


class Executor(Protocol):
    def __call__(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Apply `work` to each item and keep the order, possibly on other machines."""


def serial_map(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    return list(map(work, items))


class ProcessGroup(Protocol):
    """The workers of one fit. All run the same function, each on its own rows, and add up their sums."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def all_reduce(self, values: Floats) -> Floats:
        """The sum of every worker's `values`."""


class SingleProcess:
    """The process group of a fit that has one worker."""

    rank = 0
    size = 1

    def all_reduce(self, values: Floats) -> Floats:
        return values
