"""`ladder labels`: the labels that most deserve a second look."""

import numpy as np
import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.review import ReviewFile
from ladder_ray.commands.run import Run, chosen_outputs, finished_run, images_with_paths, open_run, rows_of

_FIELDS = ["id", "label", "suggested", "score", "corrected", "filepath", "split", "original"]


def labels(
    run: Place | Run,
    *,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """List every label, the most doubtful first. `out` is a .csv or .parquet file to write as well."""
    folder, chosen = open_run(run, config, settings)
    findings, shown = folder.read_findings(), progress_for(progress)
    file, images, parts = ReviewFile(out, folder, findings, chosen), images_with_paths(folder), []
    from ladder_ray.pipeline.label_noise import doubts

    for output in chosen_outputs(findings, chosen):
        with finished_run(folder, chosen, shown, output) as opened:
            suggested, scores = doubts(opened, chosen.seed)
        own = rows_of(images, output).assign(suggested=np.array(opened.classes)[suggested], score=scores)
        parts.append(own.assign(corrected=None)[[*_FIELDS, *["output"] * bool(output)]])
    return file.written(pd.concat(parts).sort_values("score", ascending=False, kind="stable", ignore_index=True))
