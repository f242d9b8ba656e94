"""SIGKILL in the middle of extraction."""

import json
import shutil
import sys
from collections import Counter
from contextlib import contextmanager

import pandas as pd
import pytest
from machines import descendants, kill, running, until

import ladder_ray
from ladder_ray.core.location import Location
from ladder_ray.run.shards import open_shard

pytestmark = pytest.mark.slow

SETTINGS = {
    "encoder.model": "null",
    "subgroups.enabled": False,
    "repair.method": "class-balanced",
    "ray.fit_on": "driver",
    "ray.batch_size": 16,
}
IMAGES = 701


@pytest.fixture(scope="module")
def model(case, tmp_path_factory):
    """At a size that makes extraction last some seconds."""
    folder = shutil.copytree(case / "model", tmp_path_factory.mktemp("slow") / "model")
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 128, 128]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def undisturbed(cluster, case, model, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("undisturbed"), SETTINGS | {"encoder.model": None}
    return ladder_ray.audit(case, model=model, out=out, settings=settings, progress=False).predictions()


class Audit:
    def __init__(self, nodes, case, model, folder):
        self.run, self._log, self._environment = folder / "run", folder / "log", nodes.environment
        self._command = [sys.executable, "-m", "ladder_ray", "audit", case, "--model", model, "--out", self.run]
        self._command += [f"--set={key}={value}" for key, value in SETTINGS.items()]

    def start(self):
        return running(self._command, self._log, self._environment)

    @contextmanager
    def under_way(self, ready=lambda: True):
        with self.start() as driver:
            until(lambda: driver.poll() is not None or (len(self.shards()) >= 3 and ready()), pause=0.02)
            yield driver

    def shards(self):
        files = self.run.glob("stages/features-*/*.parquet")
        return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}

    def check(self, driver, at_the_kill, expected):
        assert driver.wait(300) == 0, self._log.read_text()
        at_the_end = self.shards()
        assert 3 <= len(at_the_kill) < len(at_the_end)
        assert at_the_kill.items() <= at_the_end.items()
        stored = Counter(
            image for file in at_the_end for image in open_shard(Location.of(file.parent), file.name).images
        )
        assert (len(stored), stored.total()) == (IMAGES, IMAGES)
        pd.testing.assert_frame_equal(ladder_ray.Run(self.run).predictions(), expected, atol=1e-4, rtol=0)


@pytest.fixture
def audit(nodes, case, model, tmp_path):
    return Audit(nodes, case, model, tmp_path)


def test_an_actor(nodes, audit, undisturbed):
    with audit.under_way() as driver:
        descendants(nodes.worker, "ModelActor")[0].kill()
        audit.check(driver, audit.shards(), undisturbed)
    assert "ActorDiedError" in (audit.run / "ray.log").read_text()


def test_a_node(nodes, audit, undisturbed):
    # With six CPUs there are four actors, so at least one is on the node, and the other node cannot hold them all.
    with nodes.node(cpus=3) as node, audit.under_way(lambda: descendants(node, "(ModelActor)).submit")) as driver:
        kill(node)
        audit.check(driver, audit.shards(), undisturbed)


def test_the_driver(audit, undisturbed):
    with audit.under_way() as driver:
        driver.kill()
        at_the_kill = audit.shards()
    with audit.start() as again:
        audit.check(again, at_the_kill, undisturbed)
