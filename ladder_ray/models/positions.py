"""Fitting a vision transformer's learnt positions to a smaller grid of patches.

A model with no class token, such as SigLIP, may turn a few positions into registers (Darcet et al., 2024). Their
embeddings are so long that they drown the patch, and the layers above rely on them. Interpolation blurs them away, and
the model can then hardly tell a cat from a dog. The other positions tell a patch which are its neighbours, so a window
of adjacent ones serves far better than every second one does.
"""

import math
from typing import Any

import scipy
import torch
from torch import Tensor, nn

from ladder_ray.core.scorers import Layout

_REGISTER_LENGTH = 3  # times the median length. SigLIP's four are over 5 times it, and its other positions under 1.5


def keep_registers(tower: Any, side: int, layout: Layout = "window") -> None:
    """Give a tower that has registers a table of positions for images of this side, if that is under its own."""
    layer: Any = getattr(tower, "embeddings", None)
    table = getattr(layer, "position_embedding", None)
    if not isinstance(table, nn.Embedding) or getattr(layer, "num_patches", 0) != len(table.weight):
        return
    lengths, patches = table.weight.detach().norm(dim=1).cpu(), side // layer.patch_size
    registers = lengths > _REGISTER_LENGTH * lengths.median()
    if 0 < registers.sum() < patches**2 < len(lengths):
        chosen = (window if layout == "window" else spread)(registers, patches)
        layer.position_embedding = nn.Embedding.from_pretrained(table.weight[chosen], freeze=False)
        layer.position_ids = layer.position_ids[:, : patches**2]
        layer.num_patches = layer.num_positions = patches**2
        layer.config.image_size = layer.image_size = side


def window(registers: Tensor, side: int) -> Tensor:
    """For each patch of a new grid, the old position that it takes. Registers go to the corners. -> (side * side,)"""
    chosen = torch.arange(len(registers)).view(-1, math.isqrt(len(registers)))[:side, :side].flatten().clone()
    outside = [register for register in registers.nonzero()[:, 0].tolist() if register not in chosen]
    remoteness = (_centres(side) - 0.5).norm(dim=1).masked_fill(registers[chosen], 0)
    chosen[remoteness.topk(len(outside)).indices.sort().values] = torch.tensor(outside, dtype=torch.long)
    return chosen


def spread(registers: Tensor, side: int) -> Tensor:
    """The same, with each patch at the nearest old position. Some kept slices were fitted to such embeddings."""
    # The shift settles ties, which halving a grid makes everywhere, in one direction.
    distances = torch.cdist(_centres(side) + 1e-3, _centres(math.isqrt(len(registers))))
    chosen = distances.masked_fill(registers, math.inf).argmin(dim=1)
    patches, taken = scipy.optimize.linear_sum_assignment(distances[:, registers])
    chosen[patches] = registers.nonzero()[taken, 0]
    return chosen


def _centres(side: int) -> Tensor:
    along = (torch.arange(side) + 0.5) / side
    return torch.as_tensor(torch.cartesian_prod(along, along))
