"""`ladder labels`: the labels that most deserve a second look."""

import numpy as np
import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.review import ReviewFile
from ladder_ray.commands.run import (
    Run,
    audited_backbone,
    chosen_outputs,
    finished_run,
    images_with_paths,
    model_code,
    open_run,
    rows_of,
)
from ladder_ray.core.arrays import Bools
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.cells import class_key
from ladder_ray.data.corrections import LabelList
from ladder_ray.report.formatting import counted

_FIELDS = ["id", "label", "suggested", "score", "corrected", "filepath", "split", "original"]


def labels(
    run: Place | Run,
    *,
    out: Place | None = None,
    train: bool = False,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """List every label of val and test, and of `train` if asked, the most doubtful first.

    `out` is a .csv or .parquet file to write as well.
    """
    folder, chosen = open_run(run, config, settings)
    findings, shown = folder.read_findings(), progress_for(progress)
    file, images, parts = ReviewFile(out, folder, findings, chosen), images_with_paths(folder), []
    earlier = LabelList.read(Location.of(listed), chosen.data.encoding) if (listed := chosen.data.corrections) else None
    from ladder_ray.lifecycle.label_noise import doubts
    from ladder_ray.lifecycle.train_labels import with_train
    from ladder_ray.run.bundle import read_bundle

    conflicting = dict[str, None]()
    for output in chosen_outputs(findings, chosen):
        with finished_run(folder, chosen, shown, output) as opened:
            checked = [(rows_of(images, output), doubts(opened, chosen.seed))]
            if train:
                if not opened.has_images:
                    raise InputError(f"{folder.root} was audited from features alone, so it has no train images.")
                backbone = audited_backbone(run, opened, read_bundle(folder.root, model_code(run, chosen)), chosen)
                taught = with_train(opened, backbone, chosen)
                named = taught.predictions.assign(output=output) if output else taught.predictions
                checked.append((named, doubts(taught, chosen.seed)))
        for rows, found in checked:
            own = rows.assign(suggested=np.array(opened.classes)[found.suggested], score=found.scores)
            conflicting.update(dict.fromkeys(own.id[found.conflicts]))
            own = own.assign(corrected=own.label.where(_corrected(own, earlier)))
            parts.append(own[[*_FIELDS, "output"] if output else _FIELDS])
    listed = pd.concat(parts).sort_values("score", ascending=False, kind="stable", ignore_index=True)
    likely, judged = int((listed.score > 0.5).sum()), int(listed.score.notna().sum())
    shown.say(
        f"The first {likely:,} of the {judged:,} labels are more likely wrong than right."
        if likely
        else f"None of the {judged:,} labels is likely to be wrong. The first are only the hardest images."
    )
    if conflicting:
        shown.say(f"{len(conflicting):,} images have a copy with another label, such as {some([*conflicting], 3)}.")
    if unjudged := listed.label[listed.score.isna()].tolist():
        shown.say(
            f"{counted(len(unjudged), 'label')} of {some(sorted(set(unjudged)))} could not be judged: such a class has "
            "too few images to learn from, and the classifier misses most of them. They come last, with no score."
        )
    return file.written(listed)


def _corrected(rows: pd.DataFrame, earlier: LabelList | None) -> Bools:
    """The rows whose labels are corrections already. They are carried over, so that the new file replaces the old."""
    found = np.zeros(len(rows), bool)
    for at, label in zip(earlier.places(rows.id.tolist()), earlier.labels, strict=True) if earlier else ():
        if at >= 0 and ("output" not in rows or class_key(label) == class_key(rows.label.iloc[at])):
            found[at] = True
    return found
