"""The sets of copies in a run's data, over all its splits."""

import numpy as np
import pandas as pd

from ladder_ray.core.settings import Settings
from ladder_ray.data.table import Table
from ladder_ray.lifecycle.audited_data import audited_data
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.run.copies import KnownWithCrops


def copy_sets(run: FinishedRun, settings: Settings) -> tuple[pd.DataFrame, Table]:
    """A row for each image that has a copy, and the same images as a table. Conflicts come first, and then leaks."""
    (data, table), runtime = audited_data(run, settings), run.runtime
    with runtime.progress.stage("copies", "Looking for copies"):
        numbers = KnownWithCrops.of(table, runtime.file_executor(len(table)), runtime.out.stages).copy_numbers()
    table = table.take(rows := np.flatnonzero(np.bincount(numbers)[numbers] > 1))
    ids, audited = pd.Series(table.ids[:], dtype=object), run.predictions.drop_duplicates("id").set_index("id")
    labels = data.label_names(table.rows)
    frame = pd.DataFrame(
        {
            "set": numbers[rows],
            "id": ids,
            "split": list(data.splits[table.rows]) if data.splits else ids.map(audited.split),
            "label": None if labels is None else labels,
            "filepath": [str(table.root / path) for path in table.paths],
            "audited": ids.isin(audited.index),
        }
    )
    sets = frame.replace({"label": {"": None}}).groupby("set")
    frame = frame.assign(leak=sets["split"].transform("nunique") > 1, conflict=sets["label"].transform("nunique") > 1)
    frame = frame.sort_values(["conflict", "leak", "set"], ascending=[False, False, True], kind="stable")
    table = table.take(frame.index.to_numpy())
    return frame.assign(set=pd.factorize(frame["set"])[0] + 1).reset_index(drop=True), table
