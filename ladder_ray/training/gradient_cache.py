"""The gradient of a loss over a whole batch that is spread over workers, and is too large for one pass.

The embeddings are computed without a graph and gathered. The loss's gradient by them is then pushed back through the
network a chunk at a time (gradient caching; Gao et al., 2021). The result is that of one pass on one machine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Ints, chunks
from ladder_ray.core.protocols import ProcessGroup


@dataclass(frozen=True)
class Share:
    """This worker's part of some inputs, whose embeddings all workers need."""

    embed: Callable[[Ints], Tensor]  # places among the inputs -> (places, embedding), the same each time
    places: Ints
    count: int  # of the inputs, over all workers

    def embedded(self, chunk_size: int) -> list[Tensor]:
        return [self.embed(self.places[at]) for at in chunks(len(self.places), chunk_size)]


def gathered(share: Share, own: Sequence[Tensor], blank: Tensor, process_group: ProcessGroup) -> Tensor:
    """Join every worker's `own` embeddings. `blank` is (embedding,), since a worker may have none."""
    everyone = blank.new_zeros(share.count, len(blank))
    if own:
        everyone[share.places] = torch.cat(list(own)).detach()
    if process_group.size > 1:
        torch.distributed.all_reduce(everyone)
    return everyone


def backward(
    shares: Sequence[Share],
    loss_of: Callable[[Sequence[Tensor]], Tensor],
    parameters: Sequence[nn.Parameter],
    blank: Tensor,
    chunk_size: int,
    process_group: ProcessGroup,
) -> float:
    """Leave the whole batch's gradient in the `parameters` of every worker, and return the loss."""
    fits = [len(share.places) <= chunk_size for share in shares]  # then one pass will do, with its graph kept
    own = []
    for share, keeps_graph in zip(shares, fits, strict=True):
        with torch.set_grad_enabled(keeps_graph):
            own.append(share.embedded(chunk_size))
    whole = [gathered(*pair, blank, process_group).requires_grad_() for pair in zip(shares, own, strict=True)]
    loss = loss_of(whole)
    # Every worker has the whole loss, so only one may count what it reads directly, such as the temperature.
    loss.backward(inputs=None if process_group.rank == 0 else whole)
    for share, kept, embeddings, keeps_graph in zip(shares, own, whole, fits, strict=True):
        assert embeddings.grad is not None
        for places in (share.places[at] for at in chunks(len(share.places), chunk_size)):
            output = kept[0] if keeps_graph else share.embed(places)
            output.backward(embeddings.grad[places])
    _sum_gradients(parameters, process_group)
    return loss.item()


def _sum_gradients(parameters: Sequence[nn.Parameter], process_group: ProcessGroup) -> None:
    flat = torch.cat([(torch.zeros_like(one) if one.grad is None else one.grad).reshape(-1) for one in parameters])
    if process_group.size > 1:
        torch.distributed.all_reduce(flat)
    for parameter, gradient in zip(parameters, flat.split([one.numel() for one in parameters]), strict=True):
        parameter.grad = gradient.view(parameter.shape)
