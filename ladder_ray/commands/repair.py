"""`ladder repair`: another repair of an audited classifier.

The data is checked against the run, whose stored features and findings are then read back. So the first stage that
computes anything is the repair, unless the data or a setting of an earlier stage has changed.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.audit import run_audit
from ladder_ray.commands.run import Run, audited_model, run_folder, settings_of
from ladder_ray.core.config import check_keys, load_settings, read_config
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.encoders import record_of_encoder
from ladder_ray.run.findings import Findings
from ladder_ray.run.provenance import DATA, OtherInputError, named_places
from ladder_ray.run.runs import RunFolder

# The images and the classifier can be compared with those that were audited, and these cannot.
_READ_AS_THEY_ARE = ("corpus.file", "corpus.column", "data.corrections", "slices.file")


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
    folder = run_folder(run)
    before = folder.last_findings()
    named = {f"repair.{key}": value for key, value in (("method", method), ("phrase", phrase)) if value is not None}
    earlier = settings_of(folder, before)
    chosen = load_settings(config, {**(settings or {}), **named}, earlier)
    if phrase is not None and chosen.repair.method != "slice":
        raise InputError(f'A phrase is for the method "slice", not "{chosen.repair.method}".')
    unnamed = _unnamed_places(folder, before, {**(read_config(config) if config else {}), **check_keys(settings or {})})
    _require_leave(folder, unnamed)
    folder = replace(folder, unchanged=frozenset(unnamed))
    model = audited_model(run, folder, before, chosen)
    if not Location.of(data := folder.resolve(before.data)).exists():
        raise InputError(
            f"The data that was audited, {data}, is no longer there. Run `ladder audit` with its new place and "
            f"--out {folder.root}. No image is extracted again."
        )
    cached = set(folder.stages.files()) if folder.unchanged else set()
    try:
        return run_audit(data, model, folder, chosen, progress_for(progress), earlier)
    except OtherInputError:
        for name in set(folder.stages.files()) - cached:  # such as images that were unpacked to be compared
            (folder.stages / name).remove()
        raise


def _unnamed_places(folder: RunFolder, findings: Findings, given: Collection[str]) -> dict[str, str]:
    """The places that the run names, and that this user has named neither before nor in the `given` settings."""
    unnamed = {}
    for key, recorded in named_places(findings).items():
        if key in given or folder.was_named(key, recorded):
            continue
        place = folder.resolve(recorded)
        # A table's cells may lead anywhere, wherever the table is.
        if key in (DATA, "corpus.column") or not Location.of(place).is_within(folder.root):
            unnamed[key] = place
    return unnamed


def _require_leave(folder: RunFolder, unnamed: Mapping[str, str]) -> None:
    keys = [key for key in _READ_AS_THEY_ARE if key in unnamed]
    if "encoder.model" in unnamed and record_of_encoder(unnamed["encoder.model"]):  # whose concepts come from reports
        keys.append("encoder.model")
    if keys:
        options = " ".join(f"--set {shlex.quote(f'{key}={unnamed[key]}')}" for key in keys)
        raise InputError(
            f"{folder.root} is not known to be your own run, and it names files that would be read into it. "
            f"If you want that, add {options}. Set any that you do not want to null."
        )
