"""The lock of a run on an object store."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from ladder_ray.core.errors import LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.run.leases import Lease
from ladder_ray.run.runs import RunFolder

STALE = 4


@pytest.fixture
def run(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("ladder_ray.run.leases.STALE_SECONDS", STALE)
    return RunFolder(Location.of(s3(tmp_path.name)))


def test_of_commands_that_start_together_one_works_and_the_rest_are_told(run):
    start, end = Barrier(4), Barrier(4, timeout=60)

    def command(_):
        start.wait()
        try:
            with run.claimed(Progress()):
                end.wait()
                return "worked"
        except LadderError as error:
            end.wait()
            return str(error)[:26]

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(command, range(4))) == ["Another command is working"] * 3 + ["worked"]
    with run.claimed(Progress()) as confirm:
        confirm()


def test_a_command_that_stops_renewing_is_waited_out_and_may_then_replace_nothing(run, monkeypatch):
    monkeypatch.setattr(Lease, "_keep", lambda _: None)
    with run.claimed(Progress()) as confirm_first:
        start = time.monotonic()
        with run.claimed(Progress()) as confirm_second:
            assert time.monotonic() - start > STALE - 1  # the store counts whole seconds
            with pytest.raises(LadderError, match="took over"):
                confirm_first()
            confirm_second()
