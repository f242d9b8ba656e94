"""`ladder keep`: save causes, slices and hunches, so that every later model is held to them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.probe import Hunch, trying
from ladder_ray.commands.run import Run, cause_ids, finished_run, open_run, output_with
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.kept import KeptSlice, add_kept, read_kept

if TYPE_CHECKING:
    from ladder_ray.lifecycle.hunches import OwnMeasure


def keep(
    run: Place | Run,
    ids: Sequence[str] = (),
    *,
    out: Place,
    phrase: str | None = None,
    like: Sequence[Place] | None = None,
    column: "OwnMeasure | None" = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> list[KeptSlice]:
    """Add these causes and slices, and a probe's hunch, to the file `out`. Return them under their ids there."""
    folder, chosen = open_run(run, config, settings)
    findings, file, shown = folder.read_findings(), Location.of(out), progress_for(progress)
    named = (found for key in ([ids] if isinstance(ids, str) else ids) for found in cause_ids(key, findings))
    wanted, hunch = {key: output_with(key, folder, findings) for key in named}, Hunch(phrase, like, column)
    if not wanted and not hunch.count:
        raise InputError('Say what to keep: the id of a cause or a slice, such as c1, or --phrase "taken at night".')
    if file.is_file() and file.info().size:
        read_kept(file)
    from ladder_ray.lifecycle.definitions import defined, of_hunch

    slices = []
    for output in dict.fromkeys(wanted.values()):
        with finished_run(folder, chosen, shown, output) as opened:
            slices += [defined(opened, key) for key in wanted if wanted[key] == output]
    if hunch.count:
        with trying(folder, chosen, hunch, shown) as (opened, tested):
            slices += of_hunch(opened, tested)
    return add_kept(file, slices)
