"""`ladder serve`: the application on a Ray of its own."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.engine.embedded import environment, is_running
from ladder_ray.engine.hardware import driver_problem
from ladder_ray.engine.reaper import reaped
from ladder_ray.web.access import Access
from ladder_ray.web.server import Server, bind

_ENVIRONMENT = {
    "RAY_ADDRESS": "",
    # Ray's bookkeeping shares the model's cores, and nothing here reads its metrics or its events.
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_max_direct_call_object_size": str(4 * 2**20),  # a few photos go in the call, not by way of the object store
    # glibc would hand each batch's activations back to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}


def start(folder: Location, host: str, port: int, no_auth: bool, settings: Settings, progress: Progress) -> Server:
    access = Access.from_environment(no_auth, host)
    with ExitStack() as running, progress.stage("serve", "Starting the server"):
        bound = running.enter_context(bind(host, port, access))
        if is_running():
            raise InputError("Ray is running in this program already. Give serve_app(...) to ray.serve.run instead.")
        _deploy(folder, bound, settings, access, running)
        if problem := driver_problem():
            progress.say(f"{problem} Until then the CPUs are used.")
        return Server(bound, running.pop_all())


def _deploy(folder: Location, bound: socket.socket, settings: Settings, access: Access, running: ExitStack) -> None:
    running.enter_context(environment(_ENVIRONMENT))
    from ray import serve

    from ladder_ray.engine.cluster import Cluster
    from ladder_ray.engine.failures import explained
    from ladder_ray.run.bundle import write_bundle
    from ladder_ray.serving.app import QUIET_LOGS, bundle_info, checked_bundle, model_application
    from ladder_ray.serving.gateway import gateway
    from ladder_ray.serving.replicas import Replicas
    from ladder_ray.serving.service import Service
    from ladder_ray.web.listener import listening

    bundle, scratch = checked_bundle(folder, settings), Location.of(tempfile.mkdtemp(prefix="ladder-serve-"))
    # A copy, so that a replica that starts after `ladder repair` has rewritten the run agrees with the others.
    running.enter_context(reaped(Path(scratch.path)))
    write_bundle(bundle, scratch / "model")
    log = running.enter_context(_log_kept_on_failure())
    cluster = running.enter_context(Cluster(log, settings.ray.gpus))
    pool = cluster.pool()
    if (asked := settings.serve.max_replicas or settings.serve.min_replicas) > pool.actors:
        raise InputError(f"serve.* asks for {asked} replicas, and this machine has room for {pool.actors}.")

    # The router lives in this process, and would tell the terminal of every replica that comes and goes.
    logging.getLogger("ray.serve").addFilter(_is_error)
    running.callback(logging.getLogger("ray.serve").removeFilter, _is_error)

    def shut_down() -> None:
        with cluster.working():
            serve.shutdown()

    with cluster.working(), explained("Serving", cluster.log):
        serve.start(proxy_location="Disabled", logging_config=QUIET_LOGS)
        application = model_application(bundle, scratch / "model", settings, pool)
        handle = serve.run(application, name=settings.serve.name, route_prefix=None)
        cluster.at_exit(shut_down)  # not before, since it would wait for replicas that are still starting
    service = Service(Replicas(handle, settings.serve.batch_size), bundle_info(bundle), settings.serve)
    running.enter_context(listening(gateway(service, access), bound))


@contextmanager
def _log_kept_on_failure() -> Iterator[Location]:
    """A place for Ray's log, which stays only if an error's message may point to it."""
    descriptor, path = tempfile.mkstemp(prefix="ladder-serve-", suffix=".log")
    os.close(descriptor)
    try:
        yield Location.of(path)
    except KeyboardInterrupt:
        Path(path).unlink()
        raise
    Path(path).unlink(missing_ok=True)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
