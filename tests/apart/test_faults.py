"""Audits during which a random worker, actor or link fails."""

import random
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from helpers import ladder
from hosts import WORKERS
from machines import descendants, running

pytestmark = pytest.mark.long

ACTORS = ("MapWorker", "RayTrainWorker", "LanguageActor")


@pytest.fixture(autouse=True)
def _lost_hosts_boot_again(user):
    yield
    user.hosts.start(*(name for name in WORKERS if user.hosts.address(name) not in user.hosts.alive()))


def actors_on(hosts, starting):
    """Those that are still loading their models, or those that have. Ray writes what each runs in its title."""
    found = []
    for process in (one for host in WORKERS for one in descendants(hosts.processes[host], "ray::")):
        with suppress(psutil.NoSuchProcess):
            title = " ".join(process.cmdline())
            found += [process] * (any(name in title for name in ACTORS) and ("__init__" in title) == starting)
    return found


def steps_of_work(hosts, job, starting):
    """Yield the actors, whenever there are new ones."""
    known = set()
    while job.poll() is None:
        actors = actors_on(hosts, starting)
        if actors and known.isdisjoint(actors):
            yield actors
        known.update(actors)
        time.sleep(0.4)


def disturb(hosts, job, kind, rng):
    """Wait for a random one of the audit's first steps on actors, mostly until they work. Return what was done."""
    step, starting = rng.randrange(6), rng.random() < 0.25
    for number, actors in enumerate(steps_of_work(hosts, job, starting)):
        actor = rng.choice(actors)
        host = next((name for name in WORKERS if actor in descendants(hosts.processes[name])), None)
        if number < step or host is None:
            continue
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
