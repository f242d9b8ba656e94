"""`ladder find`: the images of a pool to label next."""

import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.probe import checked_phrase, require_reading
from ladder_ray.commands.run import Run, finished_run, open_run, output_with
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.folders import list_images
from ladder_ray.store.kept import Column
from ladder_ray.store.out_files import check_out
from ladder_ray.store.sheets import write_sheet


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
    from ladder_ray.engine.detection import why_not
    from ladder_ray.engine.unlabelled import unlabelled_table
    from ladder_ray.pipeline.definitions import defined, of_phrase
    from ladder_ray.pipeline.ranking import rank

    with finished_run(folder, chosen, shown, output) as opened:
        kept = next((one for one in opened.state.kept if one.id == like), None)
        kept = kept or (of_phrase(opened, phrase)[0] if phrase else defined(opened, str(like), unlabelled=True))
        if isinstance(kept.detector, Column):
            raise InputError(f'{like} goes by the column "{kept.detector.column}", so choose images by that column.')
        if why := why_not(kept.detector, opened.table, opened.encoder, has_images=True):
            raise InputError(f"The slice {like} {why}.")
        sides = set(kept.classes.values())
        if len(sides) > 1:
            shown.say(f"{like} has another weak side in each class, so the images are ranked by its attribute alone.")
        sign = -1 if sides == {"without"} and kept in opened.state.kept else 1
        pool = unlabelled_table(opened.runtime, root, paths, opened.table.decoding)
        ranked = rank(opened, pool, kept.detector, sign, chosen.find.rows)
    if file:
        write_sheet(ranked, file, ())
    return ranked
