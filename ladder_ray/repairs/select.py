"""The repairs of the head by name, and `auto`, which puts up to three of them before the judge."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ladder_ray.core.heads import Heads
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.repairs.heads.adjusted import adjusted, class_balanced, refit, refit_if_promising
from ladder_ray.repairs.heads.balanced_sets import one_slice, paper_ensemble, sequential
from ladder_ray.repairs.heads.experts import specialities_of, with_experts
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.judge import Burden, Candidate, Choice, choose
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.training_set import FittedHead, Repair, TrainingSet, keep_original

_Tried = list[tuple[FittedHead, Burden]]


def ensemble(training: TrainingSet, fitter: Fitter) -> FittedHead:
    if not specialities_of(training):
        return keep_original(training, "no cause has enough images for an expert, and the method ensemble needs one")
    tried = _single_heads(training, fitter, refit)
    return with_experts(training, _to_share(_judged(training, tried)[0], tried))


REPAIRS: Mapping[str, Repair] = {
    "adjusted": adjusted,
    "class-balanced": class_balanced,
    "ensemble": ensemble,
    "paper-ensemble": paper_ensemble,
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
    baseline: Repair | None = None,
    *,
    allow_worse: bool = False,
) -> RepairOutcome:
    """Train heads by `method`, and let the judge choose. `baseline` is a method that is not in `REPAIRS`."""
    is_optional = method == "auto" and not training.forbids
    if reason := _too_few_images(training, is_optional=is_optional):
        tried: _Tried = [(keep_original(training, reason), "nothing")]
    elif is_optional:
        tried = _tried_by_auto(training)
    else:
        fit = adjusted if method == "auto" else baseline or REPAIRS[method]
        burden: Burden = "nothing" if allow_worse or method == "auto" else "not worse"
        tried = [(at_the_same_operating_point(fit(training, training.fitter()), training), burden)]
    chosen, choice = _judged(training, tried)
    refusal = "" if method == "auto" else choice.refusal
    return RepairOutcome(chosen.method, chosen.heads, chosen.account, chosen.attributes, choice.accuracies, refusal)


def _tried_by_auto(training: TrainingSet) -> _Tried:
    """Experts are tried unless every cause is a shortcut, or there are so many classes that a fit takes minutes."""
    fitter = training.fitter()
    tried = _single_heads(training, fitter, refit_if_promising)
    if not fitter.from_scratch or all(speciality.gives_class_away for speciality in specialities_of(training)):
        return tried
    best = _judged(training, tried)[0]
    routed = at_the_same_operating_point(with_experts(training, _to_share(best, tried)), training)
    is_safe = best.method != "none" and not training.exceptions  # experts may learn a confounder
    return [*tried, (routed, "ahead" if is_safe else "better")]


def _to_share(best: FittedHead, tried: _Tried) -> FittedHead:
    """The single head that the judge takes or, if it takes none, the last that could be fitted."""
    return best if best.method != "none" else [head for head, _ in tried if head.method != "none"][-1]


def _single_heads(training: TrainingSet, fitter: Fitter, plain: Repair) -> _Tried:
    plan: dict[Repair, Burden] = {plain: "better", adjusted: "ahead or surer"}
    return [(at_the_same_operating_point(fit(training, fitter), training), burden) for fit, burden in plan.items()]


def _judged(training: TrainingSet, tried: _Tried) -> tuple[FittedHead, Choice]:
    candidates = [Candidate(head.method, head.held_out, burden) for head, burden in tried if head.method != "none"]
    choice = choose(training.original_margins, candidates, training.judge)
    if candidates and choice.method == "none":
        reasons = (f"the head of the method {name} {objection}" for name, objection in choice.objections.items())
        return keep_original(training, ", and ".join(reasons)), choice
    return next(head for head, _ in tried if head.method == choice.method), choice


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


def cost_of_adjusting(training: TrainingSet) -> Cost | None:
    """None where no image breaks the pattern, or no head can be judged."""
    breaking = (training.surprise > 0).any(axis=0)
    if not breaking.any() or _too_few_images(training, is_optional=False):
        return None
    before = training.original_margins > 0
    after = at_the_same_operating_point(adjusted(training, training.fitter()), training).held_out > 0
    return Cost((before.mean(), after.mean()), (before[breaking].mean(), after[breaking].mean()))
