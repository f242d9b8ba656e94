"""The Python twin of each command.

All take `config`, a YAML file of settings, and `settings`, which overrides it: `{"repair.method": "ensemble"}`.
The pipeline is imported inside each function, after the checks that need no PyTorch, so that a refusal is quick.
"""

from __future__ import annotations

import html
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError, WorseRepairError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.models.paths import refuse_wrong_path
from ladder_ray.pipeline.opening import open_data
from ladder_ray.report.terminal import TerminalProgress
from ladder_ray.serving.access import Access
from ladder_ray.serving.server import Server as Server
from ladder_ray.serving.server import start
from ladder_ray.store.answers import Check, Exported, Gated, Probe
from ladder_ray.store.evaluation import Evaluation
from ladder_ray.store.findings import Findings
from ladder_ray.store.folders import OwnFolder
from ladder_ray.store.runs import RunFolder
from ladder_ray.store.trained import Trained

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn
    from torch.utils.data import Dataset

    Data: TypeAlias = str | Path | pd.DataFrame | Dataset[Any] | Mapping[str, Any] | Sized

Place = str | Path
Overrides = Mapping[str, object] | None
_REPAIR_SECTIONS = ("repair", "baseline", "head", "lora", "train")


class Run:
    """A finished run, opened from its folder. `findings` is `findings.json` as it was then."""

    def __init__(self, path: Place) -> None:
        self._folder = RunFolder(Location.of(path))
        self.path: str = str(self._folder.root)
        self.report: str = str(self._folder.report)
        self.shareable_report: str = str(self._folder.shareable)
        self.bundle: str = str(self._folder.bundle)
        self.findings: Findings = self._folder.read_findings()
        self._module: nn.Module | None = None  # the classifier, if this program handed it over

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def _repr_html_(self) -> str:
        """The report, in a frame so that its styles stay out of the notebook's."""
        page = html.escape(self._folder.report.read().decode())
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'

    def predictions(self) -> pd.DataFrame:
        """The original and the repaired answer for each image."""
        return self._folder.read_table("predictions").to_pandas()

    def members(self) -> pd.DataFrame:
        """The images of each slice, the most typical first."""
        return self._folder.read_table("members").to_pandas()

    def images(self) -> pd.DataFrame:
        """The predictions, with each image's `filepath`, confirmed `slices` and named columns."""
        from ladder_ray.pipeline import review

        return review.images(self._folder, self.findings)

    def slices(self) -> pd.DataFrame:
        """A row for each slice."""
        from ladder_ray.pipeline import review

        return review.slices(self.findings)


def audit(
    data: Data,
    *,
    model: Place | nn.Module | None = None,
    out: Place,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Run:
    """Find, name and confirm the slices of `data` where `model` fails, repair it, and write a run to `out`.

    With no `model`, the data holds its features and logits.
    """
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
                from ladder_ray.pipeline.demo import case_files

                run.publish({f"{case.name}/{name}": one for name, one in case_files(chosen.seed, watcher)}, watcher)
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
    before = folder.last_findings()
    named = {f"repair.{key}": value for key, value in (("method", method), ("phrase", phrase)) if value is not None}
    earlier = _stored_settings(folder, before)
    chosen = load_settings(config, {**(settings or {}), **named}, earlier)
    if phrase is not None and chosen.repair.method != "slice":
        raise InputError(f'A phrase is for the method "slice", not "{chosen.repair.method}".')
    model, code = before.models.classifier and folder.resolve(before.models.classifier), _code(run, chosen)
    if model and model.startswith("python:"):  # a run is data, and may not choose what is imported
        if not isinstance(code, str):
            raise InputError(f"The classifier is your own code. To import it again: --set model.code={model[7:]}")
        model = f"python:{code}"
    module = None if isinstance(code, str) else code
    if not Location.of(data := folder.resolve(before.data)).exists():
        raise InputError(
            f"The data that was audited, {data}, is no longer there. Run `ladder audit` with its new place and "
            f"--out {folder.root}. No image is extracted again."
        )
    return _audit(data, model if module is None else module, folder, chosen, _watcher(progress), earlier)


def probe(
    run: Place | Run, phrase: str, *, config: Place | None = None, settings: Overrides = None, progress: bool = True
) -> Probe:
    """Test whether the images that `phrase` describes, or those that it does not, are a weak slice."""
    folder, chosen = _opened(run, config, settings)
    from ladder_ray.pipeline import probing

    return probing.probe(folder, phrase, chosen, _watcher(progress))


def check(
    run: Place | Run,
    *,
    min_slice_accuracy: float,
    model: Gated = "original",
    config: Place | None = None,
    settings: Overrides = None,
) -> Check:
    """Hold every class, named column and confirmed slice to an accuracy. The result is true only if it passes."""
    folder, chosen = _opened(run, config, settings)
    from ladder_ray.pipeline import checking

    return checking.check(folder, min_slice_accuracy, model, chosen)


def errors(
    run: Place | Run,
    *,
    slices: Sequence[str] = (),
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
) -> pd.DataFrame:
    """List the classifier's errors for review, slice by slice. `out` is a .csv or .parquet file to write as well."""
    folder, chosen = _opened(run, config, settings)
    from ladder_ray.pipeline import review
    from ladder_ray.store.sheets import check_out, write_sheet

    findings = folder.read_findings()
    listed = review.errors(folder, findings, [slices] if isinstance(slices, str) else slices)
    if out is not None:
        inputs = _places(folder.resolve(findings.data), chosen.corpus.file)
        check_out(file := Location.of(out), inputs)
        write_sheet(listed, file, inputs)
    return listed


def export(run: Place | Run, *, out: Place, config: Place | None = None, settings: Overrides = None) -> Exported:
    """Write the repaired model in the form that the classifier came in."""
    folder, chosen = _opened(run, config, settings)
    from ladder_ray.pipeline import exporting

    return exporting.export(folder, Location.of(out), chosen, _code(run, chosen))


def evaluate(
    run: Place | Run,
    *,
    truth: Place,
    attributes: Sequence[str] = (),
    config: Place | None = None,
    settings: Overrides = None,
) -> Evaluation:
    """Score a run against a table of true attributes. The run is not changed."""
    folder, chosen = _opened(run, config, settings)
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
    from ladder_ray.store.bundle import read_bundle

    opened = read_bundle(_folder(bundle).root, _code(bundle, chosen))
    return prediction.predict(opened, Location.of(images), file, chosen, _watcher(progress))


def train(
    data: Data,
    *,
    model: Place,
    out: Place,
    method: str | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Trained:
    """Fine-tune the timm model `model` on the train rows of `data`, into a folder that `audit` reads."""
    named = {} if method is None else {"train.method": method}
    chosen, watcher = load_settings(config, {**(settings or {}), **named}), _watcher(progress)
    with watcher.stage("start", "Loading libraries"):
        from ladder_ray.pipeline import training
        from ladder_ray.store.models import ModelFolder
    folder = ModelFolder(Location.of(out), _places(data, model))
    folder.check()
    with _source(data, folder, chosen, watcher) as (source, chosen):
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


@contextmanager
def _source(data: Data, out: OwnFolder, settings: Settings, progress: Progress) -> Iterator[tuple[Location, Settings]]:
    """Data from Python is written into `out` first. Its paths are relative to the working directory."""
    if isinstance(data, str | os.PathLike):
        if not (source := Location.of(os.fspath(data))).exists():
            raise InputError(f"The data {source} does not exist.")
        yield source, settings
        return
    from ladder_ray.data.objects import tables_of
    from ladder_ray.store.handed import kept_data

    rooted = settings.data.model_copy(update={"root": settings.data.root or str(Path.cwd())})
    with kept_data(tables_of(data), out, progress) as source:
        yield source, settings.model_copy(update={"data": rooted})


def _audit(
    data: Data,
    model: Place | nn.Module | None,
    run: RunFolder,
    settings: Settings,
    progress: Progress,
    earlier: Settings | None = None,
) -> Run:
    """A repair that does worse than the classifier gives way to the `earlier` one, or else to the default."""
    run = replace(run, inputs=_places(data, model, settings.model.checkpoint, settings.corpus.file))
    run.check()
    named = str(model) if isinstance(model, Path) else model
    folder = named if isinstance(named, str) and ":" not in named else None  # a prefix or a scheme has its own checks
    if folder and not Path(folder).expanduser().is_file():  # a file is refused once the data's classes can be offered
        refuse_wrong_path(folder)
    with _source(data, run, settings, progress) as (source, settings):
        notes: list[str] = []
        for repairing in filter(None, (settings, earlier, Settings())):
            chosen = settings.model_copy(update={name: getattr(repairing, name) for name in _REPAIR_SECTIONS})
            listed = open_data(source, chosen, run, progress, images=model is not None, folder=folder)
            with progress.stage("start", "Loading libraries"):
                from ladder_ray.pipeline import audit as pipeline
            try:
                pipeline.audit(listed, named, run, chosen, progress, notes)
                break
            except WorseRepairError as error:
                notes = notes or [str(error)]
    finished = Run(str(run.root))
    if named is not None and not isinstance(named, str):
        from ladder_ray.models.libraries.python import plain_copy

        finished._module = plain_copy(named)  # the caller may go on to train theirs
    return finished


def _opened(run: Place | Run, config: Place | None, settings: Overrides) -> tuple[RunFolder, Settings]:
    """A finished run, and its settings with these laid over them."""
    folder = _folder(run)
    return folder, load_settings(config, settings, _stored_settings(folder, folder.read_findings()))


def _stored_settings(run: RunFolder, findings: Findings) -> Settings:
    """With the surrogates that the run used, and with its files where they are now."""
    stored = findings.settings
    places = {
        "data.root": stored.data.root,
        "model.checkpoint": stored.model.checkpoint,
        "corpus.file": stored.corpus.file,
    }
    used = {"surrogates": findings.models.surrogates} if findings.models.surrogates else {}
    return load_settings(None, {**used, **{key: run.resolve(one) for key, one in places.items() if one}}, stored)


def _places(*given: object) -> tuple[Location, ...]:
    """Of a command's arguments, those that may name a file or a folder."""
    return tuple(Location.of(os.fspath(one)) for one in given if isinstance(one, str | os.PathLike))


def _code(run: Place | Run, settings: Settings) -> nn.Module | str | None:
    return settings.model.code or (run._module if isinstance(run, Run) else None)


def _folder(run: Place | Run) -> RunFolder:
    return RunFolder(Location.of(run.path if isinstance(run, Run) else run))


def _watcher(shown: bool) -> Progress:
    return TerminalProgress() if shown else Progress()
