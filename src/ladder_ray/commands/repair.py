"""`ladder repair`: another repair of an audited classifier.

The data is checked against the run, whose stored features and findings are then read back. So the first stage that
computes anything is the repair, unless the data or a setting of an earlier stage has changed.
"""

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.audit import run_audit
from ladder_ray.commands.run import Run, audited_model, run_folder, settings_of
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location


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
    model = audited_model(run, folder, before, chosen)
    if not Location.of(data := folder.resolve(before.data)).exists():
        raise InputError(
            f"The data that was audited, {data}, is no longer there. Run `ladder audit` with its new place and "
            f"--out {folder.root}. No image is extracted again."
        )
    return run_audit(data, model, folder, chosen, progress_for(progress), earlier)
