"""These tests need a GPU, and download nothing. Only those that use `cluster` need Ray."""

from unittest.mock import patch

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def _gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture
def on_both():
    """Call a function with the GPU hidden and then with it, and check that only the second call used it."""

    def call(work):
        allocations = [torch.cuda.memory_stats().get("allocation.all.allocated", 0)]
        with patch("torch.cuda.is_available", return_value=False):
            on_cpu = work()
        allocations.append(torch.cuda.memory_stats().get("allocation.all.allocated", 0))
        on_gpu = work()
        assert allocations[0] == allocations[1] < torch.cuda.memory_stats()["allocation.all.allocated"]
        return on_cpu, on_gpu

    return call
