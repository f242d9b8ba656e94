"""The losses of the baseline methods (appendix B.4 of LADDER), each as an objective for `train_network`.

An objective gives a number for each image, whose mean is the batch's loss. Terms that span a batch, such as a group's
mean, are taken over the share of it that one worker holds.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Ints
from ladder_ray.core.settings import BaselineSettings
from ladder_ray.models.network import HookedNetwork

_KERNEL_GAMMAS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)  # MMD sums Gaussian kernels, so as to suit any scale


@dataclass(frozen=True)
class Annotations:
    """Each image's class and attribute value, as (n,) arrays. A group is one combination of the two."""

    labels: Ints
    attributes: Ints  # numbered from 0; all 0 where none is known

    @property
    def groups(self) -> Ints:
        return np.unique(self.labels * (self.attributes.max() + 1) + self.attributes, return_inverse=True)[1]


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor  # renumbered over the classes that occur
    attributes: Tensor
    groups: Tensor


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.float(), labels, reduction="none")


class Erm(nn.Module):
    """Cross-entropy over the classes that occur in `rows`, so that the network does not learn to avoid the others."""

    def __init__(self, network: HookedNetwork, known: Annotations, rows: Ints, settings: BaselineSettings) -> None:
        super().__init__()
        self.network, self.settings, device = network, settings, network.head.weight.device
        classes, counts = np.unique(known.labels[rows], return_counts=True)
        self.classes, self.counts = torch.tensor(classes, device=device), torch.tensor(counts, device=device).double()
        columns = (np.searchsorted(classes, known.labels), known.attributes, known.groups)
        self.columns = torch.tensor(np.stack(columns), device=device)
        self.prepare()

    def prepare(self) -> None:
        """Set up any state that a subclass needs."""

    def forward(self, inputs: Tensor, rows: Ints) -> Tensor:
        return self.losses(Batch(inputs, *self.columns[:, rows]))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.network.both(inputs)[1][:, self.classes].float()

    def losses(self, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(batch.inputs), batch.labels)


class Focal(Erm):
    """(1 - p)^gamma times the cross-entropy (Lin et al., 2017)."""

    def losses(self, batch: Batch) -> Tensor:
        plain = super().losses(batch)
        return (-torch.expm1(-plain)).clamp(min=1e-12).pow(self.settings.focal_gamma) * plain


class EffectiveNumber(Erm):
    """A class of n images weighs (1 - beta) / (1 - beta^n), scaled to a mean of 1 (Cui et al., 2019)."""

    def losses(self, batch: Batch) -> Tensor:
        weights = 1 / (1 - self.settings.cb_beta**self.counts)
        return (weights / weights.mean()).float()[batch.labels] * super().losses(batch)


class InverseFrequency(Erm):
    """A class of n images weighs 1 / n, scaled so that the mean image weighs 1."""

    def losses(self, batch: Batch) -> Tensor:
        return (self.counts.mean() / self.counts).float()[batch.labels] * super().losses(batch)


class Ldam(Erm):
    """The true class's logit is lowered by a margin in proportion to n^(-1/4) (Cao et al., 2019)."""

    def losses(self, batch: Batch) -> Tensor:
        margins = self.settings.ldam_margin * (self.counts.min() / self.counts).float() ** 0.25
        return cross_entropy(self.logits(batch.inputs) - torch.diag(margins)[batch.labels], batch.labels)


class Cvar(Erm):
    """The mean of the worst share of the losses (Duchi and Namkoong, 2021)."""

    def losses(self, batch: Batch) -> Tensor:
        plain, share = super().losses(batch), self.settings.cvar_share
        ranks = plain.argsort(descending=True).argsort()
        return (share * len(plain) - ranks).clamp(0, 1) / share * plain


class GroupDro(Erm):
    """sum_g q_g L_g, after q_g <- q_g exp(step L_g) and scaling q to a sum of 1 (Sagawa et al., 2020)."""

    log_q: Tensor

    def prepare(self) -> None:
        self.register_buffer("log_q", torch.zeros(int(self.columns[2].max()) + 1, device=self.columns.device))

    def losses(self, batch: Batch) -> Tensor:
        plain = super().losses(batch)
        shares = plain / batch.groups.bincount()[batch.groups]
        self.log_q.index_add_(0, batch.groups, self.settings.group_dro_step * shares.detach())
        return len(plain) * self.log_q.softmax(0)[batch.groups] * shares


class Irm(Erm):
    """The mean over attribute values of L + penalty * (dL/dw)^2, for logits scaled by w = 1 (Arjovsky et al., 2019)."""

    def losses(self, batch: Batch) -> Tensor:
        logits = self.logits(batch.inputs)
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, batch.labels[:, None])[:, 0]
        members = (batch.attributes == batch.attributes.unique()[:, None]).float()
        means = (members / members.sum(1, keepdim=True)).double()  # which autocast leaves alone
        risks, gradients = means @ cross_entropy(logits, batch.labels).double(), means @ slopes.double()
        return torch.mean(risks + self.settings.irm_penalty * gradients**2).float().expand(len(logits))


class Mmd(Erm):
    """Cross-entropy + penalty * the mean squared MMD between the attribute's values (Li et al., 2018).

    It is taken on the features or, where those are frozen and it would be a constant, on the logits.
    """

    def losses(self, batch: Batch) -> Tensor:
        features, logits = self.network.both(batch.inputs)
        logits = logits[:, self.classes].float()
        points = (features if features.requires_grad else logits).double()
        lengths = (points**2).sum(1)
        distances = (lengths[:, None] + lengths - 2 * points @ points.T).clamp(min=0).float()
        kernel = torch.stack([torch.exp(-(gamma * distances).clamp(max=60)) for gamma in _KERNEL_GAMMAS]).sum(0)
        members = (batch.attributes == batch.attributes.unique()[:, None]).double()
        means = members / members.sum(1, keepdim=True)
        inner = means @ kernel.double() @ means.T
        count = len(inner)  # the mean of inner[a, a] + inner[b, b] - 2 inner[a, b] over the pairs
        penalty: Tensor = (2 * (count * inner.trace() - inner.sum()) / max(count * (count - 1), 1)).float()
        return cross_entropy(logits, batch.labels) + self.settings.mmd_penalty * penalty


class Mixup(Erm):
    """Blends each input and label with another's, by a share drawn from Beta(alpha, alpha) (Zhang et al., 2018)."""

    def partners(self, batch: Batch) -> Tensor:
        return torch.randperm(len(batch.labels)).to(batch.labels.device)

    def alpha(self) -> float:
        return self.settings.mixup_alpha

    def losses(self, batch: Batch) -> Tensor:
        share, partners = float(torch.distributions.Beta(self.alpha(), self.alpha()).sample()), self.partners(batch)
        logits = self.logits(share * batch.inputs + (1 - share) * batch.inputs[partners])
        return share * cross_entropy(logits, batch.labels) + (1 - share) * cross_entropy(logits, batch.labels[partners])


class Lisa(Mixup):
    """Mixup within a class across the attribute or, on half of the steps, the other way round (Yao et al., 2022)."""

    def alpha(self) -> float:
        return self.settings.lisa_alpha

    def partners(self, batch: Batch) -> Tensor:
        same, other = (batch.labels, batch.attributes) if torch.rand(()) < 0.5 else (batch.attributes, batch.labels)
        fitting = ((same[:, None] == same) & (other[:, None] != other)).cpu()
        alone = torch.diag(~fitting.any(1))
        return torch.multinomial((fitting | alone).float(), 1)[:, 0].to(same.device)


class Lff(Erm):
    """A twin learns the bias under (1 - p^q) / q. Its share of the loss weights each image (Nam et al., 2020)."""

    def prepare(self) -> None:
        self.twin = copy.deepcopy(self.network)

    def losses(self, batch: Batch) -> Tensor:
        own, q = super().losses(batch), self.settings.lff_q
        biased = cross_entropy(self.twin(batch.inputs)[:, self.classes], batch.labels)
        return -torch.expm1(-q * biased) / q + (biased / (biased + own + 1e-8)).detach() * own
