"""`ladder serve`: the application on a Ray of its own."""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.engine.embedded import environment, is_running
from ladder_ray.engine.hardware import driver_problem
from ladder_ray.engine.reaper import reaped
from ladder_ray.web.access import TOKEN_VARIABLE, Access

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


class Server:
    """A running server at `url`. Leaving a `with` block stops it."""

    def __init__(self, url: str, running: ExitStack) -> None:
        self.url = url
        self._running, self._stopped = running, threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def wait(self) -> None:
        """Until `stop` is called, or the program is interrupted."""
        while not self._stopped.is_set():
            self._stopped.wait(0.2)  # a signal that lands on another thread is handled only once this one wakes

    def stop(self) -> None:
        """Requests that are under way are answered first."""
        self._running.close()
        self._stopped.set()


def start(folder: Location, host: str, port: int, no_auth: bool, settings: Settings, progress: Progress) -> Server:
    access, (family, address) = Access.from_environment(no_auth), _address(host, port)
    if not access.allows(address):
        raise InputError(
            f"On {host}, other machines could call the model. Put a secret in ${TOKEN_VARIABLE} for them to send, "
            "or pass --no-auth to go without."
        )
    with progress.stage("serve", "Starting the server"), ExitStack() as running:
        bound = running.enter_context(_bound(family, address, port))
        if is_running():
            raise InputError("Ray is running in this program already. Give serve_app(...) to ray.serve.run instead.")
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits for its header's ACK
        port = bound.getsockname()[1]
        _deploy(folder, bound, settings, access, running)
        if problem := driver_problem():
            progress.say(f"{problem} Until then the CPUs are used.")
        return Server(f"http://{f'[{address}]' if ':' in address else address}:{port}", running.pop_all())


def _deploy(folder: Location, bound: socket.socket, settings: Settings, access: Access, running: ExitStack) -> None:
    running.enter_context(environment(_ENVIRONMENT))
    from ray import serve

    from ladder_ray.engine.cluster import Cluster
    from ladder_ray.engine.failures import explained
    from ladder_ray.store.bundle import write_bundle
    from ladder_ray.web.listener import listening
    from ladder_ray.web.serving.app import QUIET_LOGS, bundle_info, checked_bundle, model_application
    from ladder_ray.web.serving.gateway import gateway
    from ladder_ray.web.serving.replicas import Replicas
    from ladder_ray.web.serving.service import Service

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


def _address(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    if not 0 <= port < 2**16:
        raise InputError(f"The port cannot be {port}. Give one from 1 to 65535, or 0 for any that is free.")
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError) as error:
        raise InputError(f'The host "{host}" is no address of this machine: {first_line(error)}') from error
    return family, str(address[0])


def _bound(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(f"Port {port} of {address} cannot be used: {first_line(error)}") from error
