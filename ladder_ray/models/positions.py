"""Fitting a vision transformer's learnt positions to a smaller grid of patches.

A model with no class token, such as SigLIP, may turn a few positions into registers (Darcet et al., 2024). Their
embeddings are so long that they drown the patch, and the layers above rely on them. Interpolation blurs them away, and
the model can then hardly tell a cat from a dog.
"""

import math
from typing import Any

import scipy
import torch
from torch import Tensor, nn

REVISION = "registers"  # is in the key of every stored vector that this method can change
_REGISTER_LENGTH = 3  # times the median length. SigLIP's four are over 5 times it, and its other positions under 1.5


def keep_registers(tower: Any, side: int) -> None:
    """Give a tower that has registers a table of positions for images of this side, if that is under its own."""
    layer: Any = getattr(tower, "embeddings", None)
    table = getattr(layer, "position_embedding", None)
    if not isinstance(table, nn.Embedding) or getattr(layer, "num_patches", 0) != len(table.weight):
        return
    lengths, patches = table.weight.detach().norm(dim=1).cpu(), side // layer.patch_size
    registers = lengths > _REGISTER_LENGTH * lengths.median()
    if 0 < registers.sum() < patches**2 < len(lengths):
        layer.position_embedding = nn.Embedding.from_pretrained(table.weight[nearest(registers, patches)], freeze=False)
        layer.position_ids = layer.position_ids[:, : patches**2]
        layer.num_patches = layer.num_positions = patches**2
        layer.config.image_size = layer.image_size = side


def nearest(registers: Tensor, side: int) -> Tensor:
    """For each patch of a new grid, the old position that it takes. Each register goes to one. -> (side * side,)"""
    # The shift settles ties, which halving a grid makes everywhere, in one direction.
    distances = torch.cdist(_centres(side) + 1e-3, _centres(math.isqrt(len(registers))))
    chosen = distances.masked_fill(registers, math.inf).argmin(dim=1)
    patches, taken = scipy.optimize.linear_sum_assignment(distances[:, registers])
    chosen[patches] = registers.nonzero()[taken, 0]
    return chosen


def _centres(side: int) -> Tensor:
    along = (torch.arange(side) + 0.5) / side
    return torch.as_tensor(torch.cartesian_prod(along, along))
