"""The baseline methods as repairs of the head alone, on stored features."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import BaselineName, BaselineSettings, DescentSettings
from ladder_ray.models.descent import Schedule
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.baselines.methods import BASELINES, Trainer
from ladder_ray.repairs.baselines.objectives import Annotations
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.training_set import FittedHead, TrainingSet


@dataclass(frozen=True, eq=False)
class BaselineHead:
    """A baseline as a `Repair`. It has the same starting head and standardised features as the other repairs."""

    method: BaselineName
    settings: BaselineSettings
    descent: DescentSettings
    seed: int
    attributes: Ints
    grouped: str = ""  # in words, what the groups are

    def __call__(self, training: TrainingSet, fitter: Fitter) -> FittedHead:
        held_out = training.held_out(lambda rows: self.fit(fitter, rows))
        account = f"The head was retrained on val by {BASELINES[self.method].title}{self.grouped}."
        return FittedHead(self.method, self.fit(fitter, training.rows), held_out, account)

    def fit(self, fitter: Fitter, rows: Ints) -> Heads:
        layer = _ResidualHead(fitter.centre)
        known, schedule = Annotations(fitter.labels, self.attributes), Schedule(rows, self.descent, self.seed)
        trainer = Trainer(self.method, self.settings, known, schedule, head_only=True)
        trainer.fit(HookedNetwork(nn.Sequential(layer), "0"), _Features(fitter.inputs), None, SingleProcess())
        return fitter.heads(fitter.centre + layer.weight.detach().numpy())


class _ResidualHead(nn.Module):
    """A head stored as its difference from `centre`, so that weight decay pulls it there. The last input is a 1."""

    def __init__(self, centre: Floats) -> None:
        super().__init__()
        self._centre, self.weight = torch.tensor(centre, dtype=torch.float32), nn.Parameter(torch.zeros(centre.shape))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self._centre + self.weight)


@dataclass(frozen=True)
class _Features:
    inputs: Floats

    def batches(self, plan: Iterable[Ints], device: torch.device) -> Iterator[Tensor]:
        return (torch.from_numpy(self.inputs[rows]).to(device) for rows in plan)
