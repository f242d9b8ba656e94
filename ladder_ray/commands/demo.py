"""`ladder demo`: an audit of a classifier with a planted shortcut."""

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.audit import run_audit
from ladder_ray.commands.run import Run
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.runs import RunFolder


def demo(*, out: Place, config: Place | None = None, settings: Overrides = None, progress: bool = True) -> Run:
    """Plant a shortcut in handwritten digits, train a classifier on them, and audit it."""
    chosen, run, shown = load_settings(config, settings), RunFolder(Location.of(out)), progress_for(progress)
    if run.root.is_remote:
        raise InputError(f"The demo trains its classifier into the run, so {out} must be a local folder.")
    case = run.root / "demo"
    with run.claimed(shown):
        if not (case / "metadata.csv").is_file():
            with shown.stage("demo", "Training a classifier with a shortcut"):
                from ladder_ray.commands.demo_case import case_files

                run.publish({f"{case.name}/{name}": one for name, one in case_files(chosen.seed, shown)}, shown)
    return run_audit(str(case), str(case / "model"), run, chosen, shown)
