"""A finished run, as the commands return it and take it."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from ladder_ray.commands.arguments import Overrides, Place
from ladder_ray.core.config import check_keys, load_settings, read_config
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.run.findings import Findings
from ladder_ray.run.kept import KeptSlice, read_kept
from ladder_ray.run.provenance import named_places
from ladder_ray.run.runs import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from ladder_ray.lifecycle.finished_run import FinishedRun
    from ladder_ray.models.backbone import Backbone
    from ladder_ray.run.bundle import Bundle

_SLICE_FIELDS = ["id", "name", "name_verified", "class", "source", "status", "kind", "q_value", "size", "accuracy"]


class Run:
    """A finished run, opened from its folder. `findings` is `findings.json` as it was then."""

    def __init__(self, path: Place) -> None:
        self._folder = RunFolder(Location.of(path))
        self.path: str = str(self._folder.root)
        self.report: str = str(self._folder.report)
        self.shareable_report: str = str(self._folder.shareable)
        self.bundle: str = str(self._folder.bundle)
        findings = self._folder.read_findings()
        causes = tuple(cause.shown_as(partial(_page, self._folder, cause.id)) for cause in findings.causes)
        self.findings: Findings = findings.model_copy(update={"causes": causes})
        self._module: nn.Module | None = None  # the classifier, if this program passed it as a module

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def _repr_html_(self) -> str:
        return _page(self._folder)

    def predictions(self) -> pd.DataFrame:
        """The original and the repaired answer for each image."""
        return self._folder.read_table("predictions").to_pandas()

    def members(self) -> pd.DataFrame:
        """The images of each slice, the most typical first."""
        return self._named("members", "slice", {one.id: one.name for one in self.findings.slices})

    def causes(self) -> pd.DataFrame:
        """The images that have each cause's attribute, the most typical first."""
        return self._named("causes", "cause", {cause.id: cause.name for cause in self.findings.causes})

    def kept(self) -> pd.DataFrame:
        """The images of each kept slice, the most typical first."""
        return self._named("kept", "kept", {kept.id: kept.name for kept in self.findings.kept})

    def _named(self, table: str, column: str, names: dict[str, str]) -> pd.DataFrame:
        frame = self._folder.read_table(table).to_pandas()
        return frame.assign(name=frame[column].map(names))

    def images(self) -> pd.DataFrame:
        """The predictions, with each image's `filepath`, confirmed `slices` and named columns."""
        frame, members = images_with_paths(self._folder), self.members()
        inside = members[members.slice.isin([one.id for one in self.findings.with_status("confirmed")])]
        keys, slices = ["id", "output"] if self.findings.outputs else ["id"], defaultdict(list)
        for *key, name in inside[[*keys, "slice"]].to_numpy():
            slices[tuple(key)].append(name)
        return frame.assign(slices=[slices[tuple(key)] for key in frame[keys].to_numpy()])

    def slices(self, *, rejected: bool = False) -> pd.DataFrame:
        """A row for each slice, with its cause. Those that failed their test are left out unless asked."""
        import pandas as pd

        causes = {
            key: {"cause": cause.id, "cause_name": cause.name} for cause in self.findings.causes for key in cause.slices
        }
        rows = [
            {
                **one.model_dump(include={*_SLICE_FIELDS, "class_name", "rest_accuracy", "output"}),
                "low": one.interval[0],
                "high": one.interval[1],
                "test_size": one.test.original.size if one.test else 0,
                "test_original": one.test and one.test.original.accuracy,
                "test_repaired": one.test and one.test.repaired.accuracy,
                **causes.get(one.id, {}),
            }
            for one in self.findings.slices
            if rejected or one.status != "rejected"
        ]
        figures = ("low", "high", "rest_accuracy", "test_size", "test_original", "test_repaired", "cause", "cause_name")
        return pd.DataFrame(rows, columns=[*_SLICE_FIELDS, *figures, *["output"] * bool(self.findings.outputs)])


def _page(run: RunFolder, cause: str | None = None) -> str:
    from ladder_ray.report.notebook import cause_page, framed

    report = run.report.read().decode()
    return framed(report) if cause is None else cause_page(report, cause)


def run_folder(run: Place | Run) -> RunFolder:
    return RunFolder(Location.of(run.path if isinstance(run, Run) else run))


def open_run(run: Place | Run, config: Place | None, settings: Overrides) -> tuple[RunFolder, Settings]:
    """A finished run, and its settings with these laid over them."""
    folder = run_folder(run)
    return folder, load_settings(config, settings, settings_of(folder, folder.read_findings()))


@contextmanager
def finished_run(
    folder: RunFolder, settings: Settings, progress: Progress, output: str | None = None, *, transient: bool = False
) -> Iterator[FinishedRun]:
    """One output of a run: this one, or else the one that `model.output` names. Ray starts on first need.

    What `transient` work extracts is deleted with the block.
    """
    from ladder_ray.engine.runtime import Runtime
    from ladder_ray.lifecycle.finished_run import FinishedRun, encoder_of

    findings, runtime = folder.read_findings(), Runtime.beside(folder, settings, progress, transient=transient)
    parts = dict(zip([one.name for one in findings.outputs], findings.by_output(), strict=False))
    output, own = (output, parts[output]) if output else one_output(findings, settings)
    try:
        with runtime.cluster:
            yield FinishedRun.open(folder, output, own, runtime, encoder_of(settings, progress))
    finally:
        runtime.discard()


def named_slices(config: Place | None, settings: Overrides) -> tuple[KeptSlice, ...] | None:
    """Those of a `slices.file` that this command was given, and not one that the run remembers."""
    file = {**(read_config(config) if config else {}), **check_keys(settings or {})}.get("slices.file")
    return read_kept(Location.of(str(file))) if file else None


def cause_ids(key: str, findings: Findings) -> list[str]:
    """The ids of the causes that have this key. Any other text is an id itself."""
    return [cause.id for cause in findings.causes if cause.key == key] or [key]


def output_with(key: str, run: RunFolder, findings: Findings, *, kept: bool = False) -> str | None:
    """The output that has the cause or the slice of this id, which may be a `kept` one."""
    outputs = {one.id: one.output for one in findings.causes} | {one.id: one.output for one in findings.slices}
    outputs |= {one.id: one.output for one in findings.kept if kept}
    if key not in outputs:
        raise InputError(f'{run.root} has no slice or cause "{key}". It has: {some(list(outputs)) or "none"}.')
    return outputs[key]


def chosen_outputs(findings: Findings, settings: Settings) -> dict[str | None, Findings]:
    """Each output's findings by its name, or only those that `model.output` names. Another model's are under None."""
    if not findings.outputs:
        return {None: findings}
    wanted, found = settings.model.output, dict[str | None, Findings]()
    for output, part in zip(findings.outputs, findings.by_output(), strict=True):
        if wanted is None or wanted.casefold() in (output.name.casefold(), str(output.index)):
            found[output.name] = part
    if not found:
        names = some([one.name for one in findings.outputs])
        raise InputError(f'model.output: "{wanted}" is not one of the outputs that were audited ({names}).')
    return found


def one_output(findings: Findings, settings: Settings) -> tuple[str | None, Findings]:
    if len(parts := chosen_outputs(findings, settings)) > 1:
        raise InputError(f"Choose one of the outputs with --set model.output=NAME: {some([*map(str, parts)])}.")
    return next(iter(parts.items()))


def rows_of(frame: pd.DataFrame, output: str | None) -> pd.DataFrame:
    """The rows of one of the run's tables that are about this output."""
    return frame if output is None else frame[frame.output == output]


def settings_of(run: RunFolder, findings: Findings) -> Settings:
    """The run's settings, with the surrogates that it used, and with its files where they are now."""
    stored = findings.settings
    places = {
        "data.root": stored.data.root,
        "model.checkpoint": stored.model.checkpoint,
        "corpus.file": stored.corpus.file,
        "data.corrections": stored.data.corrections,
        "slices.file": stored.slices.file,
    }
    for place in named_places(findings).values():
        if place not in (findings.data, findings.models.classifier):  # which only some commands open
            run.resolve(place)  # refuses a model in a store that the user does not know
    used = {"surrogates": findings.models.surrogates} if findings.models.surrogates else {}
    return load_settings(None, {**used, **{key: run.resolve(one) for key, one in places.items() if one}}, stored)


def model_code(run: Place | Run, settings: Settings) -> nn.Module | str | None:
    """The user's own code for the classifier: an import path, or the module that this program audited."""
    return settings.model.code or (run._module if isinstance(run, Run) else None)


def audited_model(
    run: Place | Run, folder: RunFolder, findings: Findings, settings: Settings
) -> nn.Module | str | None:
    """The classifier, as an audit takes it."""
    model, code = findings.models.classifier and folder.resolve(findings.models.classifier), model_code(run, settings)
    if model and model.startswith("python:"):  # a run is data, and may not choose what is imported
        if not isinstance(code, str):
            setting = shlex.quote(f"model.code={model.removeprefix('python:')}")
            raise InputError(f"The classifier is your own code. To import it again: --set {setting}")
        model = f"python:{code}"
    return model if code is None or isinstance(code, str) else code


def audited_backbone(run: Place | Run, opened: FinishedRun, bundle: Bundle, settings: Settings) -> Backbone:
    """The bundle has the classifier's own, unless the repair changed it."""
    assert bundle.backbone
    if opened.task.repaired_features == opened.state.features:
        return bundle.backbone
    from ladder_ray.auditing.load import model_source
    from ladder_ray.models.classifier import load_classifier

    named = audited_model(run, opened.folder, opened.findings, settings)
    assert named is not None
    backbone = load_classifier(model_source(named, opened.folder, settings), settings, lambda: opened.classes).network
    if backbone.fingerprint != opened.state.backbone:
        raise InputError(f"The classifier {opened.findings.models.classifier} has changed since it was audited.")
    return backbone


def images_with_paths(run: RunFolder, *, errors_only: bool = False) -> pd.DataFrame:
    """The predictions, joined to each image's file, group and named columns."""
    frame, images = (run.read_table(name).to_pandas() for name in ("predictions", "images"))
    if errors_only:
        frame = frame[frame.original != frame.label]
        images = images[images.id.isin(frame.id)]
    return frame.merge(images.assign(filepath=images.filepath.map(run.resolve, na_action="ignore")), on="id")
