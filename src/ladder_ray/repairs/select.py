"""The repairs by name, and `auto`, which chooses among them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from ladder_ray.core.arrays import Ints
from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.repairs.heads.adjusted import adjusted, class_balanced
from ladder_ray.repairs.heads.balanced_sets import ensemble, one_slice, sequential
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.scoring import balanced_accuracy, lead
from ladder_ray.repairs.training_set import Attribute, FittedHead, Repair, TrainingSet, keep_original

REPAIRS: Mapping[str, Repair] = {
    "adjusted": adjusted,
    "class-balanced": class_balanced,
    "ensemble": ensemble,
    "sequential": sequential,
    "slice": one_slice,
}

# How `auto` chooses: the stronger the findings, the smaller the lead that a repair needs. Leads are in standard errors
# of balanced accuracy, which is noisy because few images break a shortcut. The values were chosen by trial.
_LEAD_WITH_SHORTCUT = -2  # with a confirmed shortcut, the adjusted head is taken unless it is clearly worse
_LEAD_WITH_EVIDENCE, _LEAD_WITHOUT = 1, 2  # over the original, with and without a confirmed or predictive attribute
_LEAD_OVER_BALANCED = -1  # the adjusted head is preferred to the class-balanced one unless it trails by this much
_PREDICTIVE_AUROC = 0.75  # from which a suspected attribute predicts its class well enough to be a shortcut


@dataclass(frozen=True)
class RepairOutcome:
    method: str  # "none" where the original head is kept
    heads: Heads
    account: str
    attributes: tuple[str, ...]
    considered: Mapping[str, float]  # each head that was tried, and its balanced accuracy out of fold
    lead: float = 0.0  # of the chosen head over the original, in standard errors


def repair(
    method: str, training: TrainingSet, process_group: ProcessGroup, baseline: Repair | None = None
) -> RepairOutcome:
    """Train a head by `method`, and compare it with the original. `baseline` is a method that is not in `REPAIRS`."""
    if len(np.unique(training.labels)) < 2 or len(np.unique(training.folds)) < 2:
        tried = [keep_original(training, "a repair needs val images of two classes or more, from two groups or more")]
    elif method == "auto" and np.median(np.bincount(training.labels)[training.labels]) < FEWEST_IN_A_CLASS:
        reason = f"most classes have under {FEWEST_IN_A_CLASS} val images to train a new one on"
        tried = [keep_original(training, reason)]
    else:
        fitter = Fitter(training.features, training.labels, training.original, process_group)
        balanced = other = at_the_same_operating_point(class_balanced(training, fitter), training)
        if method != "class-balanced":
            other = at_the_same_operating_point((baseline or REPAIRS.get(method, adjusted))(training, fitter), training)
        original = keep_original(training, "no retrained head did clearly better on held-out folds of val")
        tried = [original, balanced, other]
    chosen = _choose(training, *tried) if method == "auto" and len(tried) > 1 else tried[-1]
    considered = {one.method: balanced_accuracy(training, one.held_out) for one in tried}
    ahead = lead(training, chosen.held_out, tried[0].held_out)
    return RepairOutcome(chosen.method, chosen.heads, chosen.account, chosen.attributes, considered, ahead)


def _choose(training: TrainingSet, original: FittedHead, balanced: FittedHead, other: FittedHead) -> FittedHead:
    """Apply the rules of `auto` to the original head, the class-balanced one and the adjusted one (`other`)."""

    def ahead(first: FittedHead, second: FittedHead) -> float:
        return lead(training, first.held_out, second.held_out)

    named, least = training.named_attributes, min(ahead(other, balanced), ahead(other, original))
    if any(one.shortcut for one in named) and least > _LEAD_WITH_SHORTCUT:
        return other
    evidence = any(one.confirmed or predicts_its_class(one, training.labels) for one in named)
    needed = _LEAD_WITH_EVIDENCE if evidence else _LEAD_WITHOUT
    preferred = [other] if other.method != "none" and ahead(other, balanced) > _LEAD_OVER_BALANCED else []
    return next((one for one in (*preferred, balanced) if ahead(one, original) > needed), original)


def predicts_its_class(attribute: Attribute, labels: Ints) -> bool:
    """Return whether the attribute, as the encoder or the pixels show it, sets its class apart, as a shortcut must."""
    assert attribute.encoder_scores is not None  # the inferred values will not do: they were fitted with the labels
    scored = np.isfinite(attribute.encoder_scores)
    inside = labels[scored] == attribute.label
    if inside.all() or not inside.any():
        return False
    return bool(abs(roc_auc_score(inside, attribute.encoder_scores[scored]) - 0.5) >= _PREDICTIVE_AUROC - 0.5)
