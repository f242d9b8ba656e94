"""The repairs by name, and `auto`, which chooses among them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.repairs.heads.adjusted import adjusted, class_balanced
from ladder_ray.repairs.heads.balanced_sets import ensemble, one_slice, sequential
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.scoring import balanced_accuracy, lead, tells_its_class
from ladder_ray.repairs.training_set import FittedHead, Repair, TrainingSet, keep_original

REPAIRS: Mapping[str, Repair] = {
    "adjusted": adjusted,
    "class-balanced": class_balanced,
    "ensemble": ensemble,
    "sequential": sequential,
    "slice": one_slice,
}


@dataclass(frozen=True)
class RepairOutcome:
    method: str  # "none" where the original head is kept
    heads: Heads
    account: str
    cues: tuple[str, ...]
    considered: Mapping[str, float]  # each head that was tried, and its balanced accuracy out of fold
    lead: float = 0.0  # of the chosen head over the original, in standard errors


def repair(
    method: str, training: TrainingSet, process_group: ProcessGroup, baseline: Repair | None = None
) -> RepairOutcome:
    """`baseline` is the method, where that is none of `REPAIRS`."""
    if len(np.unique(training.labels)) < 2 or len(np.unique(training.folds)) < 2:
        chosen = keep_original(training, "a repair needs val images of two classes or more, from two groups or more")
        tried = [chosen]
    elif method == "auto" and np.median(np.bincount(training.labels)[training.labels]) < FEWEST_IN_A_CLASS:
        chosen = keep_original(
            training, f"most classes have under {FEWEST_IN_A_CLASS} val images to train a new one on"
        )
        tried = [chosen]
    else:
        fitter = Fitter(training.features, training.labels, training.original, process_group)
        original = keep_original(training, "no retrained head did clearly better on held-out folds of val")
        balanced = other = at_the_same_operating_point(class_balanced(training, fitter), training)
        if method != "class-balanced":
            other = at_the_same_operating_point((baseline or REPAIRS.get(method, adjusted))(training, fitter), training)
        chosen = _choose(training, original, balanced, other) if method == "auto" else other
        tried = [original, balanced, other]
    considered = {attempt.method: balanced_accuracy(training, attempt.held_out) for attempt in tried}
    ahead = lead(training, chosen.held_out, tried[0].held_out)
    return RepairOutcome(chosen.method, chosen.heads, chosen.account, chosen.cues, considered, ahead)


def _choose(training: TrainingSet, original: FittedHead, balanced: FittedHead, other: FittedHead) -> FittedHead:
    """The stronger the findings, the less a repair has to prove. Leads are in standard errors.

    The images that break a shortcut are few, so the balanced accuracy is noisy. Where one is confirmed, the adjusted
    head is therefore taken unless it is clearly worse than another.
    """

    def ahead(first: FittedHead, second: FittedHead) -> float:
        return lead(training, first.held_out, second.held_out)

    if any(cue.shortcut for cue in training.attributes) and min(ahead(other, balanced), ahead(other, original)) > -2:
        return other
    needed = 1 if any(cue.confirmed or tells_its_class(cue, training.labels) for cue in training.attributes) else 2
    contenders = [other, balanced] if other.method != "none" and ahead(other, balanced) > -1 else [balanced]
    return next((one for one in contenders if ahead(one, original) > needed), original)
