"""How long a network is likely to take to train. It is counted, not timed, so that `auto` decides alike each time."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

_CORE, _GPU = 45e9, 5e12  # operations a second: a little under an EPYC core's, and a cautious guess
_EDITING, _DECODING = 2e-3, 2e-8  # seconds on one core, for an image and for a pixel of its file
_CORES = 2  # on any machine, so that the same data gets the same repair
_LOADERS = 6  # processes that decode for a GPU
_STEP = 2.5  # forward passes that a training step costs, where only adapters get gradients
_START_SECONDS = 60  # for the workers of its several stages


def minutes_to_train(
    network: nn.Module, input_size: Sequence[int], trained: int, run: int, pixels: float, gpus: int
) -> float:
    """To train on so many images, and to `run` the network over so many, whose files have so many `pixels` each."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *input_size))
    computing = counter.get_total_flops() * (_STEP * trained + run) / (_GPU * gpus or _CORE * _CORES)
    reading = (_EDITING + _DECODING * pixels) * (trained + run) / (_LOADERS * gpus or _CORES)
    return float(_START_SECONDS + computing + reading) / 60
