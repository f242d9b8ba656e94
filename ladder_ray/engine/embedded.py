"""Ladder's own Ray: on this machine alone, and in touch with nothing beyond loopback."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import joblib

from ladder_ray.engine.reaper import OWNER_VARIABLE, reaped
from ladder_ray.engine.signals import handlers_protected

SPARE_CPUS = 2  # actors that hold every CPU deadlock Ray Data and Ray Train
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_ONE_MACHINE = {
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its address by way of a public DNS server
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for the process, because Ray keeps the first that it reads
    "SPT_NOENV": "1",  # or the titles that Ray gives its processes overwrite the variable that the reaper looks for
}
_NICENESS = "RAY_worker_niceness"  # Ray adds 15 by default, and any other busy program then starves its workers
_LONGEST_TMPDIR = 35  # Ray's sockets add up to 68 bytes to it, and macOS allows a socket 103
_SHORT_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def embedded_ray(gpus: int) -> Iterator[None]:
    priority = {_NICENESS: os.environ.get(_NICENESS, "0")}
    with environment({**QUIET, **_ONE_MACHINE, **priority}), ExitStack() as running:
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the caller's program may have done already
        real_home, private = str(Path.home()), running.enter_context(_private_folders())
        # Blocks of images may be spilled to disk, and Ray opens the folders that it makes to every user.
        Path(private["RAY_TMPDIR"]).mkdir(parents=True, exist_ok=True)
        spilled = running.enter_context(tempfile.TemporaryDirectory(prefix="ladder-spill-", dir=private["RAY_TMPDIR"]))
        running.callback(ray.shutdown)
        with environment(private), handlers_protected():
            ray.init(
                address="local",
                num_cpus=joblib.cpu_count() + SPARE_CPUS,
                num_gpus=gpus,
                include_dashboard=False,
                object_spilling_directory=f"{spilled}/objects",
                log_to_driver=False,
                runtime_env={"env_vars": {"HOME": real_home}},
            )
        yield


@contextmanager
def _private_folders() -> Iterator[dict[str, str]]:
    """The variables that give Ray's processes a home of their own, and temporary folders short enough for sockets.

    A long folder is reached through a short link, so logs and spilled objects still land where the user wants them.
    """
    folders = {"TMPDIR": tempfile.gettempdir(), "RAY_TMPDIR": os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()}
    long = [name for name, folder in folders.items() if len(os.fsencode(folder)) > _LONGEST_TMPDIR]
    parent = next((one for one in _SHORT_TMPDIRS if long and os.access(one, os.W_OK)), None)
    with reaped(Path(tempfile.mkdtemp(prefix="ladder-ray-", dir=parent))) as home:
        # Ray probes the clouds' metadata addresses unless its home holds this file.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for at, name in enumerate(long):
            (target := Path(folders[name]).absolute()).mkdir(parents=True, exist_ok=True)
            (link := home / str(at)).symlink_to(target)
            folders[name] = str(link)
        yield {**folders, "HOME": str(home), OWNER_VARIABLE: str(home)}


def is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
