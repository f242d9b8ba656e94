"""The slice finders, on the same val images."""

from collections.abc import Iterator
from typing import get_args

import pyarrow as pa

from benchmarks.quality.audited import Audited, discovery_of
from ladder_ray.auditing.records import AuditedTask, RepairedModel
from ladder_ray.auditing.results.findings import slice_results
from ladder_ray.auditing.results.predictions import members_table, outcomes_of
from ladder_ray.commands.evaluate import scored
from ladder_ray.core.config import load_settings
from ladder_ray.core.settings import FinderName
from ladder_ray.repairs.select import RepairOutcome
from ladder_ray.run.command_results import Evaluation

EVERY_SLICE = {"discover.candidates": 20}
WEIGHTS = {"domino": (10, 40, 200), "facts": (5, 25)}


def finder_rows(audited: Audited) -> Iterator[dict[str, object]]:
    """Precision@10 is a maximum over slices, so the others are also scored on far more than they would have tested."""
    for finder in get_args(FinderName):
        for weight in WEIGHTS.get(finder, [None]):
            chosen = {"discover.finder": finder, "discover.output_weight": weight}
            standing, count = evaluated(audited, chosen, rejected=False)
            proposed, _ = evaluated(audited, chosen | ({} if finder == "ladder" else EVERY_SLICE), rejected=True)
            yield {
                "method": finder if weight is None else f"{finder}, weight {weight}",
                "precision_at_10": standing.precision_at_10,
                "precision_at_10_proposed": proposed.precision_at_10,
                "acc_gap": standing.acc_gap,
                "slices": count,
            }


def evaluated(audited: Audited, chosen: dict[str, object], *, rejected: bool) -> tuple[Evaluation, int]:
    """And how many slices were not rejected."""
    stored, predictions = audited.stored, audited.run.predictions().set_index("id")
    features, settings = stored.task.features, load_settings(None, chosen, stored.settings)
    unchanged = RepairedModel(RepairOutcome("none", features.head, "", (), {}), None, features.shards)
    task = AuditedTask(stored.task, discovery_of(stored, settings), unchanged)
    (outcomes,) = outcomes_of(features, [task])
    findings = audited.run.findings.model_copy(update={"slices": tuple(slice_results(task, outcomes))})
    by_id = {slice_id: outcomes.members[key] for key, slice_id in task.discovery.slice_ids().items()}
    members = pa.concat_tables(members_table(features, "slice", by_id)).to_pandas()
    count = len(findings.with_status("confirmed", "suspected"))
    if rejected:
        tested = [one.model_copy(update={"status": "suspected"}) for one in findings.slices]
        findings = findings.model_copy(update={"slices": tested})
        settings = load_settings(None, {"encoder.model": None})  # only AccGap needs one
    return scored(findings, predictions, members, audited.truth, settings), count
