"""The slice finders, on the same halves of val and through the same confirmation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from benchmarks.quality.audited import Audited
from ladder_ray.core.config import load_settings
from ladder_ray.core.settings import FinderName
from ladder_ray.pipeline.discovery import discover
from ladder_ray.pipeline.evaluation import scored
from ladder_ray.pipeline.outcomes import members_table, outcomes_of
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.pipeline.summary import Summary
from ladder_ray.repairs.methods import Repaired
from ladder_ray.store.evaluation import Evaluation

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
    extracted, predictions = audited.extracted, audited.run.predictions().set_index("id")
    unchanged = RepairedModel(Repaired("none", extracted.head, "", (), {}), None, extracted.shards, ())
    inputs = replace(audited.inputs, settings=(settings := load_settings(None, chosen, audited.inputs.settings)))
    with inputs.cluster:
        discovery = discover(inputs, extracted)
        outcomes = outcomes_of(extracted, unchanged, [one.candidate for one in discovery.findings])
    findings = Summary(inputs, extracted, discovery, unchanged, outcomes).findings()
    members = members_table(extracted, outcomes, [one.id for one in findings.slices]).to_pandas()
    count = len(findings.with_status("confirmed", "suspected"))
    if rejected:
        tested = [one.model_copy(update={"status": "suspected"}) for one in findings.slices if one.tested]
        findings = findings.model_copy(update={"slices": tested})
        settings = load_settings(None, {"encoder.model": None})  # only AccGap needs one
    return scored(findings, predictions, members, audited.truth, settings), count
