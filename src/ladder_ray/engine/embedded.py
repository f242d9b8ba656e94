"""Ladder's own Ray: on this machine alone, and in touch with nothing beyond loopback."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import joblib

SPARE_CPUS = 2  # actors that hold every CPU deadlock Ray Data and Ray Train
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_ONE_MACHINE = {
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its address by way of a public DNS server
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for the process, because Ray keeps the first that it reads
}


@contextmanager
def embedded_ray(gpus: int) -> Iterator[None]:
    with environment({**QUIET, **_ONE_MACHINE}), tempfile.TemporaryDirectory(prefix="ladder-ray-home-") as home:
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the caller's program may have done already
        # Ray probes the clouds' metadata addresses unless its home holds this file, so it gets a home of its own.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = str(Path.home())
        with environment({"HOME": home}):
            ray.init(
                address="local",
                num_cpus=joblib.cpu_count() + SPARE_CPUS,
                num_gpus=gpus,
                include_dashboard=False,
                log_to_driver=False,
                runtime_env={"env_vars": {"HOME": real_home}},
            )
        try:
            yield
        finally:
            ray.shutdown()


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
