"""`ladder keep`: save causes, slices and phrases, so that every later model is held to them."""

from collections.abc import Sequence

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.probe import checked_phrase, probe
from ladder_ray.commands.run import Run, cause_ids, finished_run, open_run, output_with
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.kept import KeptSlice, add_kept, read_kept


def keep(
    run: Place | Run,
    ids: Sequence[str] = (),
    *,
    out: Place,
    phrase: str | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> list[KeptSlice]:
    """Add these causes and slices, and a phrase, to the file `out`. Return them under the ids that they have there."""
    folder, chosen = open_run(run, config, settings)
    findings, file, shown = folder.read_findings(), Location.of(out), progress_for(progress)
    named = (found for key in ([ids] if isinstance(ids, str) else ids) for found in cause_ids(key, findings))
    wanted = {key: output_with(key, folder, findings) for key in named}
    if not wanted and phrase is None:
        raise InputError('Say what to keep: the id of a cause or a slice, such as c1, or --phrase "taken at night".')
    if file.is_file() and file.info().size:
        read_kept(file)
    from ladder_ray.lifecycle.definitions import defined, of_phrase

    slices = []
    for output in dict.fromkeys(wanted.values()):
        with finished_run(folder, chosen, shown, output) as opened:
            slices += [defined(opened, key) for key in wanted if wanted[key] == output]
    if phrase is not None:
        phrase, probed = checked_phrase(phrase), probe(run, phrase, config=config, settings=settings, progress=progress)
        with finished_run(folder, chosen, shown) as opened:
            whole, seen = of_phrase(opened, phrase)
        if not seen:
            raise InputError(f'The encoder sees "{phrase}" in too few val images, or too many, to tell where it ends.')
        slices.append(whole)
        # A shortcut hurts one class and helps another, so the phrase over all classes would hide it.
        for one in (one for one in probed.slices if one.weak and one.class_name):
            classes = {one.class_name: "with" if one.matches else "without"}
            slices.append(whole.model_copy(update={"name": one.name[:500], "classes": classes}))
    return add_kept(file, slices)
