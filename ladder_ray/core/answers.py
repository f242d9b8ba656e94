"""A bundle's prediction for one new image, or its reason to refuse the image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    label: str
    confidence: float
    head: int
    slices: tuple[str, ...]  # the names of the weak slices that it falls in, for that label
    # Of a multi-label model, each output's answer. `label` then joins the positive ones, and `confidence` is the least.
    outputs: Mapping[str, "Answer"] = field(default_factory=dict)
    causes: tuple[str, ...] = ()  # the ids of those whose attribute it has, for the server's metrics
    abstain: bool | None = None  # whether a person should decide. None if the bundle has no rule for that

    def as_json(self) -> dict[str, Any]:
        own = {"label": self.label, "confidence": self.confidence, "head": self.head, "slices": self.slices}
        return own | self._abstention | ({"outputs": self.by_output()} if self.outputs else {})

    @property
    def _abstention(self) -> dict[str, bool]:
        return {} if self.abstain is None else {"abstain": self.abstain}

    def by_output(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "positive": one.label == name,
                "probability": one.confidence if one.label == name else 1 - one.confidence,
                "head": one.head,
                "slices": one.slices,
                **one._abstention,
            }
            for name, one in self.outputs.items()
        }


@dataclass(frozen=True)
class Refusal:
    reason: str
    too_large: bool = False
