"""A run's images and errors as DataFrames, for looking at them elsewhere."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.heads import sureness
from ladder_ray.store.findings import Findings
from ladder_ray.store.runs import RunFolder

_SLICE_FIELDS = ["id", "name", "name_verified", "class", "source", "status", "kind", "q_value", "size", "accuracy"]
_ERROR_FIELDS = ["id", "filepath", "split", "label", "original", "original_confidence", "repaired", "score"]


def images(run: RunFolder, findings: Findings) -> pd.DataFrame:
    """A row for each image, with where it is and the ids of the confirmed slices that hold it."""
    frame, members = _located(run), run.read_table("members").to_pandas()
    inside = members[members.slice.isin([one.id for one in findings.with_status("confirmed")])]
    slices = inside.groupby("id").slice.agg(lambda ids: tuple(ids)).to_dict()
    return frame.assign(slices=[list(slices.get(one, ())) for one in frame.id])


def slices(findings: Findings) -> pd.DataFrame:
    rows = [
        {
            **one.model_dump(include={*_SLICE_FIELDS, "class_name", "rest_accuracy"}),
            "low": one.interval[0],
            "high": one.interval[1],
            "test_size": one.test.original.size if one.test else 0,
            "test_original": one.test and one.test.original.accuracy,
            "test_repaired": one.test and one.test.repaired.accuracy,
        }
        for one in findings.slices
    ]
    return pd.DataFrame(
        rows, columns=[*_SLICE_FIELDS, "low", "high", "rest_accuracy", "test_size", "test_original", "test_repaired"]
    )


def errors(run: RunFolder, findings: Findings, wanted: Sequence[str]) -> pd.DataFrame:
    """The classifier's errors in each slice, the surest first. With none `wanted`: in those that were not rejected,
    and then its other errors.
    """
    names = {one.id: one.name for one in findings.slices}
    if unknown := [one for one in wanted if one not in names]:
        raise InputError(f'{run.root} has no slice "{unknown[0]}". Its slices are: {some(list(names)) or "none"}.')
    chosen = list(dict.fromkeys(wanted)) or [one.id for one in findings.with_status("confirmed", "suspected")]
    frame, members = _located(run), run.read_table("members").to_pandas()
    wrong, cut = frame[frame.original != frame.label], findings.threshold
    positive = wrong.original.isin([cut.positive] if cut else []).to_numpy()
    sure = sureness(wrong.original_confidence.to_numpy(), positive, cut.original if cut else None)
    wrong = wrong.iloc[np.argsort(-sure, kind="stable")]
    parts = [wrong.merge(members[members.slice == one], on="id") for one in chosen]
    if not wanted:
        parts.append(
            wrong[~wrong.id.isin(members.id[members.slice.isin(chosen)])].assign(slice=None, score=float("nan"))
        )
    listed = pd.concat(parts, ignore_index=True)
    return listed.assign(slice_name=listed.slice.map(names))[["slice", "slice_name", *_ERROR_FIELDS]]


def _located(run: RunFolder) -> pd.DataFrame:
    frame = run.read_table("predictions").to_pandas().merge(run.read_table("images").to_pandas(), on="id")
    return frame.assign(filepath=frame.filepath.map(run.resolve, na_action="ignore"))
