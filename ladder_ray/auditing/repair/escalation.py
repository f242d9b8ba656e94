"""When `auto` goes on from a new head to training a confounder out of the backbone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.edited import editable, train_out
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.auditing.repair.retraining import held_out_rows, train_images
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.heads import Heads
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.engine.edited import Edited
from ladder_ray.engine.features import extract_edited
from ladder_ray.engine.network_jobs import check_adaptable
from ladder_ray.repairs.backbone.cost import minutes_to_train
from ladder_ray.run.findings import Offer

_STILL_TURNED = 0.1  # the share of the edited images that a head may get wrong, and be enough
_SIZED = 1000  # images whose size stands for that of all


def beyond_the_head(problem: Problem, head: RepairedModel) -> RepairedModel:
    """Train the backbone if a confounder is used, `head` is not enough, and it is safe and quick. Else keep `head`."""
    backbone, causes = problem.classifier.backbone, [cause for cause in editable(problem) if cause.used]
    if not (causes and backbone) or _is_enough(problem, head.outcome.heads, causes):
        return head
    try:
        check_adaptable(backbone, problem.task.task.classes, lora=True)
        held_out_rows(problem.features, problem.settings.seed)
    except InputError as error:
        return _warned(head, f"A new head is not enough, but the backbone cannot be trained. {error}")
    # A spot, a haze or a hue may be the disease itself, and an edit of it would turn the answers just the same.
    sure, minutes = [cause for cause in causes if cause.evidence or cause.mark == "forbid"], _minutes(problem)
    if not sure:
        why = "nothing shows that the class can be told without it"
    elif head.removed - {cause.id for cause in sure}:
        why = "that would undo what the new head does about other causes"
    elif minutes > problem.settings.repair.minutes:
        why = "it would take longer than repair.minutes allows"
    else:
        return _attempted(problem, sure, head)
    return replace(head, offer=Offer(causes=[cause.id for cause in causes], minutes=minutes, why=why))


def _is_enough(problem: Problem, heads: Heads, causes: Sequence[Cause]) -> bool:
    """Whether a head is right on nearly all the edited images, as the classifier was on all before the edit."""
    table = problem.features.table
    for trial in (cause.trial for cause in causes if cause.trial):
        for add, way in zip(BOTH_WAYS, trial.use.ways, strict=True):
            if not len(way.rows):
                continue
            source = Edited(problem.classifier.network, trial.edit, trial.key, add)
            ((edited, _),) = extract_edited(problem.runtime, table, [(source, way.rows)])
            if heads.margins_and_errors(edited, table.labels[way.rows])[1].mean() > _STILL_TURNED:
                return False
    return True


def _minutes(problem: Problem) -> float:
    features, backbone, trained = problem.features, problem.classifier.network, problem.settings.lora.edited_images
    pixels = float(np.mean(features.observed(features.val[:_SIZED]).properties["size"] ** 2))
    run, gpus = len(features.table) + trained // 2, problem.runtime.cluster.gpus
    return minutes_to_train(backbone.hooked(), backbone.preprocessing.input_size, trained, run, pixels, gpus)


def _attempted(problem: Problem, causes: Sequence[Cause], head: RepairedModel) -> RepairedModel:
    """The audit is whole without this, so no failure ends it. An error may hold a path, which a warning may not."""
    train, warnings, say = None, [], problem.runtime.progress.say
    try:
        train = train_images(problem)
    except InputError as error:
        say(str(error))
        warnings.append("The train images could not be read, so the backbone had only val to learn from.")
    try:
        return _warned(train_out(problem, causes, train, head), *warnings)
    except LadderError as error:
        say(str(error))
        return _warned(head, "Training the backbone failed. To see why, run `ladder repair RUN --method edited-lora`.")


def _warned(model: RepairedModel, *warnings: str) -> RepairedModel:
    return replace(model, warnings=(*model.warnings, *warnings))
