"""LoRA on the important layers, with an auxiliary head for the subgroups (section 3.4 of the subgroups paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.settings import LoraSettings
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.backbone.fisher import Layer

_MAX_WEIGHT = 10  # relative to the rest of the class, so that a tiny slice cannot dominate (a round number)


@dataclass(frozen=True)
class Targets:
    """What the network learns from, as (n,) arrays."""

    labels: Ints
    groups: Ints  # its slice or subgroup, numbered from 0 over all the classes
    weights: Floats


def loss_weights(labels: Ints, weak: Bools) -> Floats:
    """Weigh the classes equally and, within each, the weak slices up by the square root of their rarity. All (n,)"""
    weights = np.ones(len(labels))
    for rows in rows_by(labels):
        inside = rows[weak[rows]]
        weights[inside] = np.clip(np.sqrt((len(rows) - len(inside)) / max(len(inside), 1)), 1, _MAX_WEIGHT)
        weights[rows] /= weights[rows].sum()
    return np.asarray(weights / weights.mean())


class Adapted(nn.Module):
    """The objective of section 3.4 for `train_network`: a classifier with adapters and an auxiliary subgroup head."""

    def __init__(
        self, hooked: HookedNetwork, layers: Sequence[Layer], targets: Targets, settings: LoraSettings
    ) -> None:
        import peft

        super().__init__()
        self._rates = {layer.name: layer.rate for layer in layers if layer.rate}
        self._targets, self._group_weight = targets, settings.subgroup_weight
        self._present, self._labels = np.unique(targets.labels, return_inverse=True)
        self.auxiliary = nn.Linear(hooked.head.weight.shape[1], int(targets.groups.max()) + 1)
        # A pattern, because a list of names would match by suffix, and "conv1" would take every block's conv1 too.
        pattern = "|".join(name.replace(".", r"\.") for name in self._rates)
        config = peft.LoraConfig(r=settings.rank, lora_alpha=settings.rank, target_modules=pattern)
        self.hooked = hooked  # peft changes its network in place
        self._merge = peft.LoraModel(hooked.network, config, "default").merge_and_unload
        self.eval()  # batch norm's statistics would drift in training mode, and they are no part of an adapter

    def rates(self) -> list[tuple[Sequence[nn.Parameter], float]]:
        heads = [*self.hooked.head.parameters(), *self.auxiliary.parameters()]
        adapters = ((self.hooked.network.get_submodule(name), rate) for name, rate in self._rates.items())
        return [(heads, 1.0), *(([*one.lora_A.parameters(), *one.lora_B.parameters()], rate) for one, rate in adapters)]

    def forward(self, inputs: Tensor, rows: Ints) -> Tensor:
        targets = self._targets
        columns = (self._labels, targets.groups, targets.weights)
        labels, groups, weights = (torch.tensor(values[rows], device=inputs.device) for values in columns)
        features, logits = self.hooked.both(inputs)
        logits = logits[:, self._present]  # or it would learn never to answer the absent classes
        own = nn.functional.cross_entropy(logits, labels, reduction="none")
        auxiliary = nn.functional.cross_entropy(self.auxiliary(features), groups, reduction="none")
        return weights.float() * (own + self._group_weight * auxiliary)

    def merged(self) -> Any:
        """Return the classifier in its own architecture, with the adapters merged into its weights."""
        return self._merge(safe_merge=True)
