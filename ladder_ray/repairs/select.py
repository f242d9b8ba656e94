"""The repairs by name, and `auto`, which chooses among them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.repairs.heads.adjusted import adjusted, class_balanced, refit
from ladder_ray.repairs.heads.balanced_sets import ensemble, one_slice, sequential
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.scoring import Judge
from ladder_ray.repairs.training_set import FittedHead, Repair, TrainingSet, keep_original

REPAIRS: Mapping[str, Repair] = {
    "adjusted": adjusted,
    "class-balanced": class_balanced,
    "ensemble": ensemble,
    "refit": refit,
    "sequential": sequential,
    "slice": one_slice,
}

_SURE = 1.645  # standard errors by which a gain must show: a one-sided test at 5%
_SURE_AT_A_BORDERLINE = 3  # where the errors are borderline cases, a small gain is often a lucky shift between classes
_CHEAP = 0.05  # a loss of accuracy that a shortcut's removal may cause without a proven gain (a round number)


@dataclass(frozen=True)
class RepairOutcome:
    method: str  # "none" where the original head is kept
    heads: Heads
    account: str
    attributes: tuple[str, ...]
    considered: Mapping[str, float]  # each head that was tried, and the judge's accuracy for it
    lead: float = 0.0  # of the chosen head over the original, in standard errors


def repair(
    method: str, training: TrainingSet, process_group: ProcessGroup, baseline: Repair | None = None
) -> RepairOutcome:
    """Train a head by `method`, and compare it with the original. `baseline` is a method that is not in `REPAIRS`."""
    method = "adjusted" if method == "auto" and training.forbids else method
    if len(np.unique(training.labels)) < 2 or len(np.unique(training.folds)) < 2:
        tried = [keep_original(training, "a repair needs val images of two classes or more, from two groups or more")]
    elif method == "auto" and np.median(np.bincount(training.labels)[training.labels]) < FEWEST_IN_A_CLASS:
        reason = f"most classes have under {FEWEST_IN_A_CLASS} val images to train a new one on"
        tried = [keep_original(training, reason)]
    else:
        fitter = Fitter(training.features, training.labels, training.original, process_group)
        repairs: list[Repair] = [refit, adjusted] if method == "auto" else [baseline or REPAIRS[method]]
        tried = [keep_original(training, "no retrained head did clearly better on held-out folds of val")]
        tried += (at_the_same_operating_point(one(training, fitter), training) for one in repairs)
    chosen = _choose(training, *tried) if method == "auto" and len(tried) > 1 else tried[-1]
    judge = Judge.balanced(training)
    considered = {one.method: judge.accuracy(one.held_out) for one in tried}
    ahead = judge.lead(chosen.held_out, tried[0].held_out)
    return RepairOutcome(chosen.method, chosen.heads, chosen.account, chosen.attributes, considered, ahead)


@dataclass(frozen=True)
class Cost:
    """The accuracy of the original head and, out of fold, of the adjusted one."""

    overall: tuple[float, float]
    against_the_pattern: tuple[float, float]


def cost_of_adjusting(training: TrainingSet, process_group: ProcessGroup) -> Cost | None:
    """None where no image breaks the pattern, or no head can be judged."""
    breaking = (training.surprise > 0).any(axis=0)
    if not breaking.any() or len(np.unique(training.folds)) < 2:
        return None
    fitter = Fitter(training.features, training.labels, training.original, process_group)
    before = training.original_margins > 0
    after = at_the_same_operating_point(adjusted(training, fitter), training).held_out > 0
    return Cost((before.mean(), after.mean()), (before[breaking].mean(), after[breaking].mean()))


def _choose(training: TrainingSet, original: FittedHead, refitted: FittedHead, other: FittedHead) -> FittedHead:
    """`auto`: take the adjusted head (`other`) or else the refitted one, but only on a gain out of fold.

    The gain is over the original with only its threshold moved, since that much can be had without a new head.
    """
    balanced, plain = Judge.balanced(training), Judge.plain(training)
    if other.method != "none":
        moved = balanced.moved_to(original.held_out, other.held_out)
        # Removing a shortcut costs accuracy on the images that follow it. That must not clearly outweigh the gain.
        net = min(balanced.lead(other.held_out, rival) for rival in (moved, refitted.held_out))
        gain = balanced.where_the_pattern_breaks().lead(other.held_out, moved)
        # Few images break a shortcut, and their errors have passed a test already, so less is asked of their gain.
        if gain > 1 and net > -1:
            return other
        # Their gain is too noisy to show in every true case, so a head that costs little need only not be behind.
        cost = plain.accuracy(original.held_out) - plain.accuracy(other.held_out)
        behind = min(balanced.lead(other.held_out, rival.held_out) for rival in (original, refitted))
        if (
            cost < _CHEAP
            and behind > -2
            and balanced.where_the_pattern_breaks().lead(other.held_out, original.held_out) > -1
        ):
            return other
    # A head that learns a confounder of val gains on val for that very reason, and only the exceptions can show it.
    for exceptions in training.exceptions:
        if replace(plain, weights=plain.weights * exceptions).lead(refitted.held_out, original.held_out) <= 0:
            return original
    rivals = [original.held_out]
    if not training.equal_priors:  # or else the user has asked for the threshold to move
        rivals.append(plain.moved_to(original.held_out, refitted.held_out))
    needed = _SURE_AT_A_BORDERLINE if training.borderline else _SURE
    return refitted if min(plain.lead(refitted.held_out, rival) for rival in rivals) > needed else original
