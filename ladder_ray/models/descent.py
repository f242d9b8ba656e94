"""AdamW on a schedule, with checkpoints. It serves every network that Ladder trains.

The batches follow from the seed and the step. So any number of workers see the same ones without communicating, and a
resumed training ends as an uninterrupted one would.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import LadderError
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import DescentSettings

_WARM_UP, _MAX_GRADIENT_NORM = 0.1, 5.0  # the share of steps that warm up, and gradient clipping; both are customary
_CHECKPOINT_SECONDS = 60  # about the most work that an interruption loses
Rates = Sequence[tuple[Sequence[nn.Parameter], float]]  # the parameters to train, each group with a factor on its rate


class Checkpoints(Protocol):
    def load(self) -> dict[str, Tensor]:
        """Return the last checkpoint, or an empty dictionary if there is none."""

    def save(self, tensors: Mapping[str, Tensor]) -> None: ...

    def note(self, done: int, total: int, unit: str = "steps") -> None:
        """Report how much is done."""


@dataclass(frozen=True)
class Schedule:
    rows: Ints
    settings: DescentSettings
    seed: int
    chances: Floats | None = None  # (rows,): if given, rows are drawn with replacement, in proportion to these
    warm_up: float | None = None  # the share of the steps, if not the customary one

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.settings.batch_size)

    def batches(self, start: int) -> Iterator[Ints]:
        """Yield each batch's rows from step `start` on. An epoch's last batch is filled up from its first."""
        shape, epochs = (self.steps_per_epoch, self.settings.batch_size), range(self.settings.epochs)
        orders = (self._order(np.random.default_rng([self.seed, epoch])) for epoch in epochs)
        return islice((batch for order in orders for batch in np.resize(order, shape)), start, None)

    def _order(self, rng: np.random.Generator) -> Ints:
        if self.chances is None:
            return rng.permutation(self.rows)
        draws = self.steps_per_epoch * self.settings.batch_size
        return rng.choice(self.rows, draws, p=self.chances / self.chances.sum())

    def rate(self, step: int) -> float:
        """Return the factor on the learning rate: a linear warm-up, then a cosine decay."""
        rising = (step + 1) / ((self.warm_up or _WARM_UP) * self.steps)
        return min(rising, (1 + math.cos(math.pi * step / self.steps)) / 2)


class Descent:
    """Takes up a training where its last checkpoint left it, which is at the step `start`."""

    def __init__(
        self, module: nn.Module, rates: Rates, schedule: Schedule, checkpoints: Checkpoints, process_group: ProcessGroup
    ) -> None:
        self._module, self._rates, self._schedule = module, rates, schedule
        self._checkpoints, self._is_first = checkpoints, process_group.rank == 0
        module.requires_grad_(False)
        groups = [{"params": [one.requires_grad_() for one in group]} for group, _ in rates]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=schedule.settings.weight_decay)
        self._optimiser.zero_grad()
        self.start, self._saved = _restore(module, self._optimiser, checkpoints.load()), time.monotonic()

    def step(self, step: int) -> None:
        """Follow the gradients that the parameters hold, and clear them."""
        for group, (_, factor) in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = self._schedule.settings.learning_rate * factor * self._schedule.rate(step)
        trained = [parameter for group, _ in self._rates for parameter in group]
        if not nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM).isfinite():
            raise LadderError(f"The gradient is not finite at step {step + 1}. Lower the learning rate.")
        self._optimiser.step()
        self._optimiser.zero_grad()

    def record(self, step: int) -> None:
        """Report that the step is done, and save a checkpoint if one is due."""
        if self._is_first:
            if time.monotonic() - self._saved > _CHECKPOINT_SECONDS or step + 1 == self._schedule.steps:
                self._checkpoints.save(_snapshot(self._module, self._optimiser, step + 1))
                self._saved = time.monotonic()
            self._checkpoints.note(step + 1, self._schedule.steps)


def _snapshot(objective: nn.Module, optimiser: torch.optim.Optimizer, done: int) -> dict[str, Tensor]:
    frozen = {name for name, parameter in objective.named_parameters() if not parameter.requires_grad}
    tensors = {f"module/{name}": value for name, value in objective.state_dict().items() if name not in frozen}
    for at, moments in optimiser.state_dict()["state"].items():
        tensors.update({f"optimiser/{at}/{name}": value for name, value in moments.items()})
    return {"done": torch.tensor(done), **tensors}


def _restore(objective: nn.Module, optimiser: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> int:
    """Load a checkpoint into the objective and the optimiser, and return the number of steps already done."""
    weights, moments = {}, dict[int, dict[str, Tensor]]()
    for key, value in tensors.items():
        match key.split("/"):
            case ["module", name]:
                weights[name] = value
            case ["optimiser", at, name]:
                moments.setdefault(int(at), {})[name] = value
    objective.load_state_dict(weights, strict=False)
    optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
    return int(tensors.get("done", 0))
