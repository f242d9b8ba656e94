"""The slice finders, on the same val images."""

from collections.abc import Iterator
from typing import get_args

from benchmarks.quality.audited import Audited, discovery_of, output_of
from ladder_ray.auditing.records import AuditedOutput, RepairedModel
from ladder_ray.auditing.results.findings import slice_results
from ladder_ray.auditing.results.predictions import members_table, predict_all
from ladder_ray.commands.evaluate import scored
from ladder_ray.core.config import load_settings
from ladder_ray.core.settings import FinderName
from ladder_ray.core.slices import Ids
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
    features, settings = stored.features, load_settings(None, chosen, stored.settings)
    unchanged = RepairedModel(RepairOutcome("none", features.head, "", (), {}), None, features.shards)
    found = discovery_of(stored, settings)
    outcomes = predict_all(features, unchanged, [one.candidate for one in found.findings])
    slices = tuple(slice_results(AuditedOutput(output_of(stored), found, Ids((), 0), unchanged), outcomes))
    findings = audited.run.findings.model_copy(update={"slices": slices})
    members = members_table(features, outcomes.members, "slice", [one.id for one in slices]).to_pandas()
    count = len(findings.with_status("confirmed", "suspected"))
    if rejected:
        tested = [one.model_copy(update={"status": "suspected"}) for one in findings.slices]
        findings = findings.model_copy(update={"slices": tested})
        settings = load_settings(None, {"encoder.model": None})  # only AccGap needs one
    return scored(findings, predictions, members, audited.truth, settings), count
