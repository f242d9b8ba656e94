"""`ladder errors`: the classifier's errors, listed slice by slice for review."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place
from ladder_ray.commands.review import ReviewFile
from ladder_ray.commands.run import Run, chosen_outputs, images_with_paths, open_run, output_with, rows_of
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import logit_margin
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import RunFolder

_ERROR_FIELDS = ["id", "filepath", "split", "label", "original", "original_confidence", "repaired", "score"]


def errors(
    run: Place | Run,
    *,
    slices: Sequence[str] = (),
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
) -> pd.DataFrame:
    """List the classifier's errors for review, slice by slice. `out` is a .csv or .parquet file to write as well."""
    folder, chosen = open_run(run, config, settings)
    findings = folder.read_findings()
    wanted, parts = [slices] if isinstance(slices, str) else slices, chosen_outputs(findings, chosen)
    file, owners = (
        ReviewFile(out, folder, findings, chosen),
        {one: output_with(one, folder, findings, kept=True) for one in wanted},
    )
    asked = {output: [one for one in owners if owners[one] == output] for output in parts}
    if others := [one for one in owners if owners[one] not in parts]:
        raise InputError(f"{others[0]} is about {owners[others[0]]}, and model.output names another output.")
    wrong, members = images_with_paths(folder, errors_only=True), _members(folder, findings)
    lists = [
        _by_slice(rows_of(wrong, output), rows_of(members, output), parts[output], own)
        for output, own in asked.items()
        if own or not wanted
    ]
    columns = ["slice", "slice_name", *_ERROR_FIELDS, *["output"] * bool(findings.outputs)]
    return file.written(pd.concat(lists, ignore_index=True)[columns])


def _members(run: RunFolder, findings: Findings) -> pd.DataFrame:
    """A kept slice takes the place of a slice that has its id."""
    members = run.read_table("members").to_pandas()
    if not findings.kept:
        return members
    kept = run.read_table("kept").to_pandas().rename(columns={"kept": "slice"})
    return pd.concat([members[~members.slice.isin(kept.slice)], kept])


def _by_slice(wrong: pd.DataFrame, members: pd.DataFrame, findings: Findings, wanted: Sequence[str]) -> pd.DataFrame:
    """The classifier's errors in each slice, the surest first. With none `wanted`: in those that were not rejected,
    and then its other errors.
    """
    names = {one.id: one.name for one in findings.slices} | {one.id: one.name for one in findings.kept}
    causes = {one.id: one.slices for one in findings.causes}
    if errorless := [one for one in wanted if causes.get(one) == ()]:
        raise InputError(f"The cause {errorless[0]} has no weak slice, so no errors. causes.parquet lists its images.")
    wanted = [name for one in wanted for name in causes.get(one, (one,))]
    chosen = list(dict.fromkeys(wanted)) or [one.id for one in findings.with_status("confirmed", "suspected")]
    members, cut = members[["slice", "id", "score"]], findings.threshold
    positive = wrong.original.isin([cut.positive] if cut else []).to_numpy()
    sure = logit_margin(wrong.original_confidence.to_numpy(), positive, cut.original if cut else None)
    wrong = wrong.iloc[np.argsort(-sure, kind="stable")]
    parts = [wrong.merge(members[members.slice == one], on="id") for one in chosen]
    if not wanted:
        in_a_slice = wrong.id.isin(members.id[members.slice.isin(chosen)])
        parts.append(wrong[~in_a_slice].assign(slice=None, score=float("nan")))
    listed = pd.concat(parts, ignore_index=True)
    return listed.assign(slice_name=listed.slice.map(names))
