"""Ray, started on first need and kept on this machine, or joined through `RAY_ADDRESS`."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import torch

from ladder_ray.core.errors import LadderError, first_line
from ladder_ray.core.location import Location

_STDERR = 2
_SPARE_CPUS = 2  # actors that hold every CPU deadlock Ray Data and Ray Train
_MOST_LOCAL_ACTORS = 8  # each holds a copy of the model, so a larger machine gives them more threads instead
_TOKEN = secrets.token_hex(32)  # one for the process, because Ray keeps the first that it reads
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_ONE_MACHINE = {
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its address by way of a public DNS server
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_AUTH_TOKEN": _TOKEN,
}


@dataclass(frozen=True)
class Pool:
    """How many model actors to run, and what each one gets."""

    actors: int
    cpus: float
    gpus: int


class Cluster:
    """Leaving the `with` block stops only a Ray that this object started."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self._exit = ExitStack()
        self._started_here = False

    @classmethod
    def logging_in(cls, folder: Location) -> Self:
        return cls(Path(tempfile.mkdtemp(prefix="ladder-") if folder.scheme else folder.path, "ray.log"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    @property
    def is_local(self) -> bool:
        """Whether Ladder runs its own Ray, on this machine alone."""
        joins = os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        return self._started_here or not (joins or _is_running())

    @property
    def gpus(self) -> int:
        return torch.cuda.device_count() if self.is_local else int(self._resources().get("GPU", 0))

    def pool(self) -> Pool:
        if self.gpus:
            return Pool(self.gpus, 0, 1)
        if self.is_local:
            threads = -(-joblib.cpu_count() // _MOST_LOCAL_ACTORS)
            return Pool(joblib.cpu_count() // threads, threads, 0)
        cpus = self._resources().get("CPU", 0)
        return Pool(int(cpus) - _SPARE_CPUS, 1, 0) if cpus > _SPARE_CPUS + 1 else Pool(2, cpus / 4 or 1, 0)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Ray is up inside this block, and what it prints goes to the log."""
        with self._logged():
            if not _is_running():
                self._start()
            yield

    def _resources(self) -> Mapping[str, float]:
        with self.working():
            import ray

            return dict(ray.cluster_resources())

    @contextmanager
    def _logged(self) -> Iterator[None]:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a", buffering=1, encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
            terminal = os.dup(_STDERR)
            os.dup2(log.fileno(), _STDERR)  # Ray's C++ core writes there, past sys.stderr
            try:
                yield
            finally:
                os.dup2(terminal, _STDERR)
                os.close(terminal)

    def _start(self) -> None:
        local = self.is_local
        self._exit.enter_context(_environment({**_QUIET, **(_ONE_MACHINE if local else {})}))
        try:
            self._start_local() if local else _join(os.environ["RAY_ADDRESS"])
        except Exception as error:  # Ray raises plain Exceptions here too
            what = "start" if local else f"be joined at {os.environ['RAY_ADDRESS']}"
            raise LadderError(f"Ray could not {what}: {first_line(error)} Its log is {self.log}.") from error
        self._started_here = local
        self._exit.callback(self._stop)

    def _start_local(self) -> None:
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the caller's program may have done already
        # Ray probes the clouds' metadata addresses unless its home holds this file, so it gets a home of its own.
        home = Path(self._exit.enter_context(tempfile.TemporaryDirectory(prefix="ladder-ray-home-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        real_home = str(Path.home())
        with _environment({"HOME": str(home)}):
            ray.init(
                address="local",
                num_cpus=joblib.cpu_count() + _SPARE_CPUS,
                num_gpus=torch.cuda.device_count(),
                include_dashboard=False,
                log_to_driver=False,
                runtime_env={"env_vars": {"HOME": real_home}},
            )

    def _stop(self) -> None:
        import ray

        with self._logged():
            ray.shutdown()


def _join(address: str) -> None:
    import ray

    ray.init(address=address, log_to_driver=False)


def _is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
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
