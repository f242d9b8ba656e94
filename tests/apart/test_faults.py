"""Audits during which a random worker, actor or link fails."""

import random
import re
import sys
import time
from contextlib import suppress
from itertools import islice

import pandas as pd
import psutil
import pytest
from helpers import ladder
from hosts import WORKERS
from machines import descendants, running

pytestmark = pytest.mark.long

STARTING = r"(MapWorker|RayTrainWorker|LanguageActor).*\.(__init__|init_train_context)"
WORKING = r"MapWorker.*\.submit|RayTrainWorker(\.run_train_fn|\s*$)|LanguageActor\.generate"


@pytest.fixture(autouse=True)
def _lost_hosts_boot_again(user):
    yield
    user.hosts.start(*(name for name in WORKERS if user.hosts.address(name) not in user.hosts.alive()))


def new_actors(hosts, job, titles):
    """Yield each actor with its host, when it is first seen doing so. Ray writes what it runs in its title."""
    known = set()
    while job.poll() is None:
        for host in WORKERS:
            for actor in set(descendants(hosts.processes[host], "ray::")) - known:
                with suppress(psutil.NoSuchProcess):
                    if re.search(titles, " ".join(actor.cmdline())):
                        known.add(actor)
                        yield host, actor
        time.sleep(0.3)


def disturb(hosts, job, kind, rng):
    """Wait for a random one of the audit's first actors to start or, more often, to work. Return what was done."""
    skipped, titles = rng.randrange(11), STARTING if rng.random() < 0.25 else WORKING
    for host, actor in islice(new_actors(hosts, job, titles), skipped, None):
        with suppress(psutil.NoSuchProcess):
            seconds, title = rng.uniform(5, 30), actor.cmdline()[0]
            if kind == "actor":
                actor.kill()
                return f"killed {title}"
            if kind == "worker":
                hosts.kill(host)
                time.sleep(seconds)
                hosts.start(host)
            else:
                with hosts.cut(host):
                    time.sleep(seconds)
            return f"lost the {kind} of {title} for {seconds:.0f} s"
    return None


@pytest.mark.parametrize("seed", range(20))
def test_an_audit_ends_by_itself_or_by_one_resume_with_the_result_of_an_undisturbed_one(user, paper, tmp_path, seed):
    hosts, arguments, log = user.hosts, user.paper_audit(f"disturbed{seed}"), tmp_path / "log"
    with running([sys.executable, "-m", "ladder_ray", "submit", *arguments], log, user.environment) as job:
        fault = disturb(hosts, job, ("worker", "actor", "link")[seed % 3], random.Random(seed))
        status = job.wait(600)
    print(f"\n{seed}: {fault}. {log.read_text().splitlines()[-1] if status else 'It ended by itself.'}")
    assert fault
    assert status in (0, 1), log.read_text()
    if status:
        resumed = ladder("submit", *arguments, environment=user.environment)
        assert resumed.returncode == 0, resumed.stdout
    run = user.run(f"disturbed{seed}")
    assert [(cause.key, cause.name) for cause in run.findings.causes] == [
        (cause.key, cause.name) for cause in paper.findings.causes
    ]
    assert run.findings.repair.method == paper.findings.repair.method
    pd.testing.assert_frame_equal(run.predictions(), paper.predictions(), atol=1e-3, rtol=0)
