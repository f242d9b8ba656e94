from contextlib import ExitStack

import pytest
from machines import RayNodes


@pytest.fixture(scope="package")
def nodes():
    """A head and one worker. A test adds others for as long as it needs them."""
    with ExitStack() as stack:
        started = RayNodes(stack)
        started.worker = stack.enter_context(started.node(cpus=3))
        yield started
