"""The one loop that trains a network, for `ladder train`, the baselines and LoRA.

Every batch and random draw follows from the seed and the step. So any number of workers see the same batches without
communicating, and a resumed training ends as an uninterrupted one would.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


class Images(Protocol):
    def batches(self, plan: Iterable[Ints], device: torch.device) -> Iterator[Tensor]:
        """Yield the network's input for each array of rows in `plan`."""


class Checkpoints(Protocol):
    def load(self) -> dict[str, Tensor]:
        """Return the last checkpoint, or an empty dictionary if there is none."""

    def save(self, tensors: Mapping[str, Tensor]) -> None: ...

    def note(self, done: int, total: int) -> None:
        """Report how many steps are done."""


@dataclass(frozen=True)
class Schedule:
    rows: Ints
    settings: DescentSettings
    seed: int
    chances: Floats | None = None  # (rows,): if given, rows are drawn with replacement, in proportion to these

    @property
    def steps(self) -> int:
        return self.settings.epochs * self._steps_per_epoch

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.settings.batch_size)

    def batches(self, start: int) -> Iterator[Ints]:
        """Yield each batch's rows from step `start` on. An epoch's last batch is filled up from its first."""
        shape, epochs = (self._steps_per_epoch, self.settings.batch_size), range(self.settings.epochs)
        orders = (self._order(np.random.default_rng([self.seed, epoch])) for epoch in epochs)
        return islice((batch for order in orders for batch in np.resize(order, shape)), start, None)

    def _order(self, rng: np.random.Generator) -> Ints:
        if self.chances is None:
            return rng.permutation(self.rows)
        draws = self._steps_per_epoch * self.settings.batch_size
        return rng.choice(self.rows, draws, p=self.chances / self.chances.sum())

    def rate(self, step: int) -> float:
        """Return the factor on the learning rate: a linear warm-up, then a cosine decay."""
        return min((step + 1) / (_WARM_UP * self.steps), (1 + math.cos(math.pi * step / self.steps)) / 2)


def train_network(
    objective: nn.Module,
    rates: Sequence[tuple[Sequence[nn.Parameter], float]],
    schedule: Schedule,
    images: Images,
    checkpoints: Checkpoints,
    process_group: ProcessGroup,
) -> None:
    """Minimise the mean of `objective(inputs, rows)`, a loss for each image, by AdamW.

    `rates` gives the parameters to train, and for each group a factor on the learning rate.
    """
    settings, device = schedule.settings, next(objective.parameters()).device
    trained = [parameter for group, _ in rates for parameter in group]
    objective.requires_grad_(False)
    groups = [{"params": [one.requires_grad_() for one in group]} for group, _ in rates]
    optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay)
    start = _restore(objective, optimiser, checkpoints.load())
    model = objective
    if process_group.size > 1:  # a network may have a layer that it never calls
        model = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)

    def plan() -> Iterator[Ints]:
        return (batch[process_group.rank :: process_group.size] for batch in schedule.batches(start))

    # Seeding every kind of device takes longer than a step of a head.
    reseed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    saved = time.monotonic()
    with torch.random.fork_rng():
        for step, (rows, inputs) in enumerate(zip(plan(), images.batches(plan(), device), strict=True), start):
            reseed(int(np.random.default_rng([schedule.seed, step, process_group.rank]).integers(2**63)))
            for group, (_, factor) in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = settings.learning_rate * factor * schedule.rate(step)
            with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
                losses = model(inputs.flip(3) if settings.flip and torch.rand(()) < 0.5 else inputs, rows)
            optimiser.zero_grad()
            (losses.sum() * process_group.size / settings.batch_size).backward()
            if not nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM).isfinite():
                raise LadderError(f"The gradient is not finite at step {step + 1}. Lower the learning rate.")
            optimiser.step()
            if process_group.rank == 0:
                if time.monotonic() - saved > _CHECKPOINT_SECONDS or step + 1 == schedule.steps:
                    checkpoints.save(_snapshot(objective, optimiser, step + 1))
                    saved = time.monotonic()
                checkpoints.note(step + 1, schedule.steps)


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
