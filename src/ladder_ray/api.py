"""The Python twin of each command.

All take `config`, a YAML file of settings, and `settings`, which overrides it: `{"repair.method": "ensemble"}`.
The pipeline is imported inside each function, after the checks that need no PyTorch, so that a refusal is quick.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings, load_settings
from ladder_ray.report.terminal import TerminalProgress
from ladder_ray.serving.access import Access
from ladder_ray.serving.server import Server as Server
from ladder_ray.serving.server import start
from ladder_ray.store.evaluation import Evaluation
from ladder_ray.store.findings import Findings
from ladder_ray.store.runs import RunFolder
from ladder_ray.store.trained import Trained

if TYPE_CHECKING:
    import pandas as pd

Place = str | Path
Overrides = Mapping[str, object] | None


class Run:
    """A finished run, opened from its folder. `findings` is `findings.json` as it was then."""

    def __init__(self, path: Place) -> None:
        self._folder = RunFolder(Location.of(path))
        self.path: str = str(self._folder.root)
        self.report: str = str(self._folder.report)
        self.bundle: str = str(self._folder.bundle)
        self.findings: Findings = self._folder.read_findings()

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def predictions(self) -> pd.DataFrame:
        """The original and the repaired answer for each image."""
        return self._folder.read_table("predictions").to_pandas()

    def members(self) -> pd.DataFrame:
        """The images of each slice, the most typical first."""
        return self._folder.read_table("members").to_pandas()


def audit(
    data: Place,
    *,
    model: Place,
    out: Place,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Run:
    """Find, name and confirm the slices of `data` where `model` fails, repair it, and write a run to `out`."""
    return _audit(data, model, RunFolder(Location.of(out)), load_settings(config, settings), _watcher(progress))


def demo(*, out: Place, config: Place | None = None, settings: Overrides = None, progress: bool = True) -> Run:
    """Plant a shortcut in handwritten digits, train a classifier on them, and audit it."""
    chosen, run, watcher = load_settings(config, settings), RunFolder(Location.of(out)), _watcher(progress)
    if run.root.is_remote:
        raise InputError(f"The demo trains its classifier into the run, so {out} must be a local folder.")
    case = run.root / "demo"
    with run.claimed(watcher):
        if not (case / "metadata.csv").is_file():
            with watcher.stage("demo", "Training a classifier with a shortcut"):
                from ladder_ray.pipeline.demo import build_case

                build_case(case, chosen.seed, watcher)
    return _audit(str(case), str(case / "model"), run, chosen, watcher)


def repair(
    run: Place | Run,
    *,
    method: str | None = None,
    phrase: str | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Run:
    """Repair a run's classifier again, and rewrite its bundle, predictions, findings and report."""
    folder = _folder(run)
    before = folder.read_findings()
    named = {f"repair.{key}": value for key, value in (("method", method), ("phrase", phrase)) if value is not None}
    chosen = load_settings(config, {**(settings or {}), **named}, before.settings)
    if phrase is not None and chosen.repair.method != "slice":
        raise InputError(f'A phrase is for the method "slice", not "{chosen.repair.method}".')
    data, model = folder.resolve(before.data), folder.resolve(before.models.classifier)
    return _audit(data, model, folder, chosen, _watcher(progress))


def evaluate(
    run: Place | Run,
    *,
    truth: Place,
    attributes: Sequence[str] = (),
    config: Place | None = None,
    settings: Overrides = None,
) -> Evaluation:
    """Score a run against a table of true attributes. The run is not changed."""
    folder = _folder(run)
    chosen = load_settings(config, settings, folder.read_findings().settings)
    from ladder_ray.pipeline import evaluation

    names = [attributes] if isinstance(attributes, str) else attributes
    return evaluation.evaluate(folder, Location.of(truth), names, chosen)


def predict(
    bundle: Place | Run,
    images: Place,
    *,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Classify an image, or all those under a folder. `out` is a .csv or .parquet file to write as well."""
    chosen, file = load_settings(config, settings), None if out is None else Location.of(out)
    from ladder_ray.pipeline import prediction

    return prediction.predict(_folder(bundle).root, Location.of(images), file, chosen, _watcher(progress))


def train(
    data: Place,
    *,
    model: Place,
    out: Place,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Trained:
    """Fine-tune the timm model `model` on the train rows of `data`, into a folder that `audit` reads."""
    chosen, watcher, source = load_settings(config, settings), _watcher(progress), _existing(data)
    with watcher.stage("start", "Loading libraries"):
        from ladder_ray.pipeline import training
        from ladder_ray.store.models import ModelFolder
    folder = ModelFolder(Location.of(out))
    folder.check()
    return training.train(source, str(model), folder, chosen, watcher)


def serve(
    bundle: Place | Run,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_auth: bool = False,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Server:
    """Serve a bundle over HTTP from this machine. It returns once the server answers."""
    return start(_folder(bundle).root, host, port, no_auth, load_settings(config, settings), _watcher(progress))


def serve_app(arguments: Mapping[str, object]) -> Any:
    """The Ray Serve application for a cluster. `arguments` hold `bundle`, and may hold `settings` and `no_auth`."""
    given = dict(arguments)
    bundle, settings, no_auth = (
        given.pop("bundle", None),
        given.pop("settings", None) or {},
        given.pop("no_auth", False),
    )
    if given or not (isinstance(bundle, Place | Run) and isinstance(settings, Mapping) and isinstance(no_auth, bool)):
        raise InputError("serve_app takes bundle (a path or a URI), settings (a mapping) and no_auth (true or false).")
    from ladder_ray.serving.app import cluster_application

    return cluster_application(_folder(bundle).root, load_settings(None, settings), Access.from_environment(no_auth))


def submit(
    command: Sequence[Place],
    *,
    address: str,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> int:
    """Run a command such as `["audit", data, ...]` as a Ray job, print its log, and return its exit status."""
    from ladder_ray.pipeline import submitting

    return submitting.submit(address, list(map(str, command)), config, settings or {}, _watcher(progress))


def _existing(data: Place) -> Location:
    source = Location.of(data)
    if not source.exists():
        raise InputError(f"The data folder {source} does not exist.")
    return source


def _audit(data: Place, model: Place, run: RunFolder, settings: Settings, progress: Progress) -> Run:
    run.check()
    source = _existing(data)
    with progress.stage("start", "Loading libraries"):
        from ladder_ray.pipeline import audit as pipeline
    pipeline.audit(source, str(model), run, settings, progress)
    return Run(str(run.root))


def _folder(run: Place | Run) -> RunFolder:
    return RunFolder(Location.of(run.path if isinstance(run, Run) else run))


def _watcher(shown: bool) -> Progress:
    return TerminalProgress() if shown else Progress()
