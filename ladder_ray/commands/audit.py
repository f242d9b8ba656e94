"""`ladder audit`: find, name and confirm a classifier's weak slices, and repair it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ladder_ray.auditing.list_data import list_data
from ladder_ray.commands.arguments import DataArgument, Overrides, Place, data_source, locations, progress_for
from ladder_ray.commands.run import Run
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import DamagedShardError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.models.paths import refuse_wrong_path
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.tracking import check_mlflow, log_to_mlflow

if TYPE_CHECKING:
    from torch import nn

_STEPS = (
    {"keep", "unzip", "list", "start", "load", "corpus"},
    {"extract", "predict"},
    {"embed", "concepts"},
    {"confounders", "project", "propose", "confirm", "edit"},
    {"repair", "fisher", "extract-repaired"},
    {"report", "save"},
)


def audit(
    data: DataArgument,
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
    return run_audit(data, model, RunFolder(Location.of(out)), load_settings(config, settings), progress_for(progress))


def run_audit(
    data: DataArgument,
    model: Place | nn.Module | None,
    run: RunFolder,
    settings: Settings,
    progress: Progress,
    earlier: Settings | None = None,
) -> Run:
    """A repair that does worse than the classifier gives way to the `earlier` one, or else to the default."""
    files = (settings.corpus.file, settings.slices.file, settings.data.corrections)
    run = replace(run, inputs=locations(data, model, settings.model.checkpoint, *files))
    check_mlflow(settings.mlflow)
    run.check()
    named = str(model) if isinstance(model, Path) else model
    folder = named if isinstance(named, str) and ":" not in named else None  # a prefix or a scheme has its own checks
    if folder and not Path(folder).expanduser().is_file():  # a file is refused once the data's classes can be offered
        refuse_wrong_path(folder)
    with progress.following(_STEPS), data_source(data, run, settings, progress) as (source, settings):
        attempts = [settings, *filter(None, [earlier]), Settings()]
        listed = list_data(source, attempts, run, progress, images=model is not None, folder=folder)
        with progress.stage("start", "Loading libraries"):
            from ladder_ray.auditing import audit as pipeline
        discarded = set[str]()
        while True:
            try:
                pipeline.audit(listed, named, run, attempts, progress)
                break
            except DamagedShardError as error:  # all else is read back, and only that shard is made anew
                if str(error) in discarded:
                    raise
                discarded.add(str(error))
    finished = Run(str(run.root))
    if settings.mlflow.uri:
        with progress.stage("mlflow", "Logging to MLflow"):
            log_to_mlflow(run, finished.findings, settings.mlflow)
    if named is not None and not isinstance(named, str):
        from ladder_ray.models.libraries.python import plain_copy

        finished._module = plain_copy(named)  # the caller may go on to train theirs
    return finished
