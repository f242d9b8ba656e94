"""The repairs of the head by name, and `auto`, which puts two of them before the judge."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.repairs.heads.adjusted import adjusted, class_balanced, refit, refit_if_promising
from ladder_ray.repairs.heads.balanced_sets import ensemble, one_slice, sequential
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.judge import Burden, Candidate, choose
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.training_set import Repair, TrainingSet, keep_original

REPAIRS: Mapping[str, Repair] = {
    "adjusted": adjusted,
    "class-balanced": class_balanced,
    "ensemble": ensemble,
    "refit": refit,
    "sequential": sequential,
    "slice": one_slice,
}


@dataclass(frozen=True)
class RepairOutcome:
    method: str  # "none" where the original head is kept
    heads: Heads
    account: str
    attributes: tuple[str, ...] = ()
    considered: Mapping[str, float] = field(default_factory=dict)  # the judge's accuracy for each that was tried
    refusal: str = ""  # why a method that the user named is not used


def repair(
    method: str,
    training: TrainingSet,
    process_group: ProcessGroup,
    baseline: Repair | None = None,
    *,
    allow_worse: bool = False,
) -> RepairOutcome:
    """Train heads by `method`, and let the judge choose. `baseline` is a method that is not in `REPAIRS`."""
    if method != "auto":
        plan: dict[Repair, Burden] = {baseline or REPAIRS[method]: "nothing" if allow_worse else "not worse"}
    elif training.forbids:
        plan = {adjusted: "nothing"}
    else:
        plan = {refit_if_promising: "better", adjusted: "ahead"}
    if reason := _too_few_images(training, is_optional=refit_if_promising in plan):
        heads = [keep_original(training, reason)]
    else:
        fitter = Fitter(training.features, training.labels, training.original, process_group)
        heads = [at_the_same_operating_point(fit(training, fitter), training) for fit in plan]
    burdens = zip(heads, plan.values(), strict=False)
    candidates = [Candidate(head.method, head.held_out, burden) for head, burden in burdens if head.method != "none"]
    choice = choose(training.original_margins, candidates, training.judge)
    if candidates and choice.method == "none":
        reasons = (f"the head of the method {name} {objection}" for name, objection in choice.objections.items())
        heads = [keep_original(training, ", and ".join(reasons))]
    chosen = next(head for head in heads if head.method == choice.method)
    refusal = "" if method == "auto" else choice.refusal
    return RepairOutcome(chosen.method, chosen.heads, chosen.account, chosen.attributes, choice.accuracies, refusal)


def _too_few_images(training: TrainingSet, *, is_optional: bool) -> str | None:
    if len(np.unique(training.labels)) < 2 or len(np.unique(training.folds)) < 2:
        return "a repair needs val images of two classes or more, from two groups or more"
    if is_optional and np.median(np.bincount(training.labels)[training.labels]) < FEWEST_IN_A_CLASS:
        return f"most classes have under {FEWEST_IN_A_CLASS} val images to train a new one on"
    return None


@dataclass(frozen=True)
class Cost:
    """The accuracy of the original head and, out of fold, of the adjusted one."""

    overall: tuple[float, float]
    against_the_pattern: tuple[float, float]


def cost_of_adjusting(training: TrainingSet, process_group: ProcessGroup) -> Cost | None:
    """None where no image breaks the pattern, or no head can be judged."""
    breaking = (training.surprise > 0).any(axis=0)
    if not breaking.any() or _too_few_images(training, is_optional=False):
        return None
    fitter = Fitter(training.features, training.labels, training.original, process_group)
    before = training.original_margins > 0
    after = at_the_same_operating_point(adjusted(training, fitter), training).held_out > 0
    return Cost((before.mean(), after.mean()), (before[breaking].mean(), after[breaking].mean()))
