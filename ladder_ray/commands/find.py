"""`ladder find`: the images of a pool to label next."""

from typing import TYPE_CHECKING

import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.probe import checked_phrase, require_reading
from ladder_ray.commands.run import Run, audited_backbone, cause_ids, finished_run, model_code, open_run, output_with
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.folders import list_images
from ladder_ray.run.out_files import check_out
from ladder_ray.run.sheets import write_sheet

if TYPE_CHECKING:
    from ladder_ray.models.backbone import Backbone


def find(
    run: Place | Run,
    images: Place,
    *,
    like: str | None = None,
    phrase: str | None = None,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rank the images under a folder by a cause, a slice or a phrase. `out` is a .csv or .parquet file to write."""
    folder, chosen = open_run(run, config, settings)
    findings, shown = folder.read_findings(), progress_for(progress)
    like = like and cause_ids(like, findings)[0]
    if (like is None) == (phrase is None):
        raise InputError("Give either --like, with an id such as c1, or --phrase.")
    if findings.models.classifier is None:
        raise InputError(f"{folder.root} was audited from features alone, so nothing in it can look at an image.")
    output = output_with(like, folder, findings, kept=True) if like else next((o.name for o in findings.outputs), None)
    if phrase is not None:
        phrase = checked_phrase(phrase)
        require_reading(folder, findings, chosen)
    if file := None if out is None else Location.of(out):
        check_out(file, ())
    root, paths = list_images(Location.of(images), shown)
    from ladder_ray.lifecycle import relevance
    from ladder_ray.lifecycle.ranking import rank
    from ladder_ray.lifecycle.unlabelled import unlabelled_table
    from ladder_ray.run.bundle import read_bundle

    with finished_run(folder, chosen, shown, output) as opened:

        def backbone() -> "Backbone":
            return audited_backbone(run, opened, read_bundle(folder.root, model_code(run, chosen)), chosen)

        wanted = relevance.to_phrase(opened, phrase) if phrase else relevance.like(opened, str(like), backbone)
        pool = unlabelled_table(opened.runtime, root, paths, opened.table.decoding)
        ranked = rank(opened, pool, wanted, chosen.find.rows)
    if file:
        write_sheet(ranked, file, ())
    return ranked
