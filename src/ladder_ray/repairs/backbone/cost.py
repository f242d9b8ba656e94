"""How long a network is likely to take to train. It is counted, not timed, so that `auto` decides alike each time."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

# Operations a second, and seconds to decode and edit an image on one core. docs/speed.md says where they were measured.
_CORE, _GPU, _DECODING = 30e9, 5e12, 0.004
_MOST_CORES = 8  # a small batch gains little from more
_STEP = 2.5  # forward passes that a training step costs, where only adapters get gradients
_START_SECONDS = 60  # for the workers of its several stages


def minutes_to_train(
    network: nn.Module, input_size: Sequence[int], trained: int, run: int, cores: int, gpus: int
) -> float:
    """To train on so many images, and then `run` the network over so many."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *input_size))
    cores = min(cores, _MOST_CORES)
    computing = counter.get_total_flops() * (_STEP * trained + run) / (_GPU * gpus or _CORE * cores)
    return float(_START_SECONDS + computing + _DECODING * (trained + run) / (cores * max(gpus, 1))) / 60
