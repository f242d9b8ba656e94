"""A task is one choice among classes. A classifier has one, and a multi-label model has one for each output."""

from dataclasses import dataclass

from ladder_ray.core.classes import Classes
from ladder_ray.core.heads import Heads


@dataclass(frozen=True)
class Task:
    classes: Classes
    head: Heads

    @property
    def name(self) -> str | None:
        """Its output's name, if the model has other tasks too."""
        return self.classes.finding if self.classes.among_others else None
