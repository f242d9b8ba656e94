"""The Ray that a command works on: its own, started on first need, or one that it joins through `RAY_ADDRESS`."""

import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self, TextIO

import joblib

from ladder_ray.core.devices import keeping_to
from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.engine.allocator import RETAINING
from ladder_ray.engine.embedded import QUIET, SPARE_CPUS, embedded_ray, environment, is_running
from ladder_ray.engine.failures import explained
from ladder_ray.engine.hardware import driver_problem, usable_gpus
from ladder_ray.engine.reaper import reaped
from ladder_ray.engine.signals import handlers_protected
from ladder_ray.engine.worker_check import WorkerCheck, hosts_without_gpus
from ladder_ray.run.folders import OwnFolder

WORKER_ENVIRONMENT = {
    **RETAINING,
    "TORCHINDUCTOR_FREEZING": "1",  # a compiled network may treat its weights as constants
}
_STDERR = 2
_SECONDS_FOR_NODES = 1800  # for an autoscaler to start GPU machines and pull their images
_MOST_LOCAL_ACTORS = 8  # each holds a copy of the model, so a larger machine gives them more threads instead


@dataclass(frozen=True)
class Pool:
    """How many model actors to run, and what each one gets."""

    actors: int
    cpus: float
    gpus: int

    @classmethod
    def on_this_machine(cls, gpus: int) -> Self:
        threads = -(-joblib.cpu_count() // _MOST_LOCAL_ACTORS)
        return cls(gpus, 0, 1) if gpus else cls(joblib.cpu_count() // threads, threads, 0)


class Cluster:
    """A handle on Ray, which connects on first need. Leaving its `with` block stops only a Ray that it started."""

    def __init__(self, log: Location, gpus: int | None = None) -> None:
        """`gpus` are how many to use, if not all that are there now."""
        self.log, self.worker_check = log, WorkerCheck()
        self._gpus, self._exit, self._started_here = gpus, ExitStack(), False
        self._log_file, self._releases = Path(log.path), list[Callable[[], None]]()
        self._said, self._reached = set[str](), set[str]()
        if gpus and self.is_local and gpus > usable_gpus():
            raise InputError(f"ray.gpus is {gpus}, and this machine has {usable_gpus()}. {driver_problem()}".strip())
        if os.environ.get("RAY_ADDRESS", "").startswith("ray://"):
            raise InputError("Ray Data does not work through Ray Client (ray://). Use `ladder submit`.")

    def __enter__(self) -> Self:
        self._exit.enter_context(keeping_to(self._gpus))
        if self.log.is_remote:  # an object cannot be appended to
            folder = self._exit.enter_context(reaped(Path(tempfile.mkdtemp(prefix="ladder-"))))
            self._log_file = folder / self.log.name
            self._exit.callback(self._upload_log)
        return self

    def __exit__(self, *error: object) -> None:
        with self._exit:
            for release in self._releases:
                release()

    def at_exit(self, release: Callable[[], None]) -> None:
        """`release` is called while Ray still runs."""
        self._releases.append(release)

    @property
    def is_local(self) -> bool:
        """Whether Ladder runs its own Ray, on this machine alone."""
        joins = os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        return self._started_here or not (joins or is_running())

    @property
    def gpus(self) -> int:
        """Counted once, since the autoscaler takes idle nodes away between stages."""
        if self._gpus is None:
            self._gpus = usable_gpus() if self.is_local else int(self._resources().get("GPU", 0))
        return self._gpus

    @property
    def gpus_on_one_node(self) -> int:
        """The most GPUs that one node has. If no GPU node has started yet, one is assumed to have them all."""
        if self.is_local:
            return self.gpus
        with self.working():
            import ray

            return int(max(node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"])) or self.gpus

    @property
    def nodes_with_cpus(self) -> int:
        if self.is_local:
            return 1
        with self.working():
            import ray

            return sum(bool(node["Alive"] and node["Resources"].get("CPU")) for node in ray.nodes())

    def pool(self) -> Pool:
        if self.gpus or self.is_local:
            return Pool.on_this_machine(self.gpus)
        cpus = self._resources().get("CPU", 0)
        return Pool(int(cpus) - SPARE_CPUS, 1, 0) if cpus > SPARE_CPUS + 1 else Pool(2, cpus / 4 or 1, 0)

    def await_gpus(self, workers: int, each: int = 1, seconds: float = _SECONDS_FOR_NODES) -> None:
        """Wait until the nodes have GPUs for so many workers, busy or not. Ray itself would wait for ever."""
        import ray

        def enough() -> bool:
            return bool(sum(one["Resources"].get("GPU", 0) // each for one in ray.nodes() if one["Alive"]) >= workers)

        if enough():
            return
        demand = ray.util.placement_group([{"GPU": each}] * workers)  # which an autoscaler answers with nodes
        try:
            deadline = time.monotonic() + seconds
            while not enough():
                if time.monotonic() > deadline:
                    raise LadderError(
                        f"The work needs {workers * each} GPUs, at least {each} to a node, and the cluster has "
                        f"lacked them for {seconds / 60:.0f} minutes. Add nodes or ask for fewer, and run it again."
                    )
                time.sleep(1)
        finally:
            ray.util.remove_placement_group(demand)

    def tasks_at_once(self) -> int:
        """How many tasks to submit. On a cluster some wait, which shows the autoscaler that there is more to do."""
        return joblib.cpu_count() if self.is_local else 2 * max(1, int(self._resources().get("CPU", 0)))

    def require(self, out: OwnFolder, places: Mapping[str, Location], progress: Progress) -> None:
        """Fail now if a worker cannot reach `out` or one of the `places`, which are keyed by what they are."""
        if self.is_local:
            if "torch" in sys.modules and (problem := driver_problem()):  # with no PyTorch, no GPU is wanted
                self._say_once(progress, f"{problem} Until then the CPUs are used.")
            return
        if self._reached.issuperset(wanted := {str(out.root), *places}):
            return
        with progress.stage("cluster", "Checking the cluster"):
            sentinel = out.scratch / uuid.uuid4().hex  # a worker's own disk may have a folder of the same name
            sentinel.write(b"seen")
            known = self.worker_check.sentinels
            self.worker_check = WorkerCheck({**known, **places, f"the {out.kind} {out.root}": sentinel})
            with self.working(), explained("Checking the workers", self.log):
                self.worker_check.check_everywhere()
                for host in hosts_without_gpus() if self.gpus else ():
                    self._say_once(
                        progress,
                        f"Ray lists GPUs on {host}, where PyTorch finds none, so their work runs slowly on its CPUs. "
                        "Check that NVIDIA's driver is on that node's library path, or set ray.gpus=0.",
                    )
            self._reached |= wanted
            if (present := int(self._resources().get("GPU", 0))) < self.gpus:
                progress.say(f"The cluster has {present} of the {self.gpus} GPUs in ray.gpus. Ray is asked for more.")
            elif not self.gpus:
                progress.say("The cluster has no GPU now, so none is used. If it can start some, set ray.gpus.")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Ray is up inside this block, and what it prints goes to the log."""
        with self.logged():
            if not is_running():
                self._start()
            yield

    def _say_once(self, progress: Progress, news: str) -> None:
        if news not in self._said:
            self._said.add(news)
            progress.say(news)

    def _resources(self) -> Mapping[str, float]:
        with self.working():
            import ray

            return dict(ray.cluster_resources())

    @cached_property
    def _file(self) -> TextIO:
        """Open until the end, because Ray's threads also write between the blocks of `working`."""
        self._log_file.parent.mkdir(parents=True, exist_ok=True)
        self._exit.callback(_point_log_stream, _STDERR)
        return self._exit.enter_context(self._log_file.open("a", encoding="utf-8"))

    @contextmanager
    def logged(self) -> Iterator[None]:
        """What is printed inside this block goes to the log."""
        _point_log_stream(self._file.fileno())
        with redirect_stdout(log := _log_stream()), redirect_stderr(log):
            terminal = os.dup(_STDERR)
            os.dup2(log.fileno(), _STDERR)  # Ray's C++ core writes there, past sys.stderr
            try:
                yield
            finally:
                os.dup2(terminal, _STDERR)
                os.close(terminal)

    def _upload_log(self) -> None:
        with suppress(OSError):  # there is none if Ray was not needed
            self.log.write(self._log_file.read_bytes())

    def _start(self) -> None:
        local, running = self.is_local, ExitStack()
        try:
            running.enter_context(embedded_ray(usable_gpus()) if local else _joined())
        except Exception as error:  # Ray raises plain Exceptions here too
            what = "start" if local else f"be joined at {os.environ['RAY_ADDRESS']}"
            raise LadderError(f"Ray could not {what}: {first_line(error)} Its log is {self.log}.") from error
        self._started_here = local
        self._exit.callback(self._stop, running)

    def _stop(self, running: ExitStack) -> None:
        with self.logged():
            running.close()


@cache
def _log_stream() -> TextIO:
    """Loggers keep the stream that they first see, so a process has one, which is pointed at each log in turn."""
    return os.fdopen(os.dup(_STDERR), "w", buffering=1, encoding="utf-8", errors="backslashreplace")


def _point_log_stream(descriptor: int) -> None:
    _log_stream().flush()
    os.dup2(descriptor, _log_stream().fileno(), inheritable=False)


@contextmanager
def _joined() -> Iterator[None]:
    with environment(QUIET):
        import ray

        try:
            with handlers_protected():
                ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
            yield
        finally:
            ray.shutdown()
