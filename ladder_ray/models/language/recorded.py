"""The stand-in for an endpoint that answered an earlier command, and that this one was not given."""

from collections.abc import Sequence
from typing import Any, NoReturn

from ladder_ray.core.errors import InputError
from ladder_ray.core.protocols import Prompt
from ladder_ray.models.language.backend import Backend


class RecordedBackend(Backend):
    """It finds the replies that the run holds, and asks nobody."""

    def check(self) -> None:
        pass

    def key(self) -> str:
        return str(self.settings.replies)

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> NoReturn:
        raise InputError(
            f"The run lacks a reply that is needed from {self.settings.model}, and a run does not remember endpoints. "
            "Set llm.endpoint or vlm.endpoint again, or set that model to null."
        )
