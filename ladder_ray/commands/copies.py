"""`ladder copies`: near copies across and within the splits, and those whose labels conflict."""

import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, locations, progress_for
from ladder_ray.commands.run import Run, chosen_outputs, finished_run, open_run
from ladder_ray.core.location import Location
from ladder_ray.report.copies import as_page
from ladder_ray.run.out_files import TABLES, check_out, write_out
from ladder_ray.run.sheets import write_sheet

_PAGE = ".html"
_STEPS = ({"unzip", "list"}, {"unpack", "fingerprint-train"}, {"copies"})


def copies(
    run: Place | Run,
    *,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """List the images of all splits that are copies, though resized, saved again or slightly cropped.

    `out` is a .csv or .parquet file to write as well, or an .html page of their pictures.
    """
    folder, chosen = open_run(run, config, settings)
    findings, shown = folder.read_findings(), progress_for(progress)
    file, inputs = None if out is None else Location.of(out), locations(folder.resolve(findings.data))
    if file:
        check_out(file, inputs, (*TABLES, _PAGE))
    from ladder_ray.lifecycle.copies import copy_sets

    output = next(iter(chosen_outputs(findings, chosen)))
    with shown.following(_STEPS), finished_run(folder, chosen, shown, output) as opened:
        listed, table = copy_sets(opened, chosen)
        if file and file.name.lower().endswith(_PAGE):
            write_out(as_page(listed, table).encode(), file, inputs, (_PAGE,))
        elif file:
            write_sheet(listed, file, inputs)
    return listed
