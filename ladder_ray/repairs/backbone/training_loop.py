"""The loop that trains a classifier, for `ladder train`, the baselines and LoRA."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Ints
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.models.descent import Checkpoints, Descent, Rates, Schedule


class Images(Protocol):
    def batches(self, plan: Iterable[Ints], device: torch.device) -> Iterator[Tensor]:
        """Yield the network's input for each array of rows in `plan`."""


def train_network(
    objective: nn.Module,
    rates: Rates,
    schedule: Schedule,
    images: Images,
    checkpoints: Checkpoints,
    process_group: ProcessGroup,
) -> None:
    """Minimise the mean of `objective(inputs, rows)`, a loss for each image. Each draw follows from the step."""
    settings, device = schedule.settings, next(objective.parameters()).device
    descent, model = Descent(objective, rates, schedule, checkpoints, process_group), objective
    if process_group.size > 1:  # a network may have a layer that it never calls
        model = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)

    def plan() -> Iterator[Ints]:
        return (batch[process_group.rank :: process_group.size] for batch in schedule.batches(descent.start))

    # Seeding every kind of device takes longer than a step of a head.
    reseed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    with torch.random.fork_rng():
        for step, (rows, inputs) in enumerate(zip(plan(), images.batches(plan(), device), strict=True), descent.start):
            reseed(int(np.random.default_rng([schedule.seed, step, process_group.rank]).integers(2**63)))
            with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
                losses = model(inputs.flip(3) if settings.flip and torch.rand(()) < 0.5 else inputs, rows)
            (losses.sum() * process_group.size / settings.batch_size).backward()
            descent.step(step)
            descent.record(step)
