"""A repair of the head alone, on the stored features."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.groups import Source, group_attributes
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import BaselineName
from ladder_ray.core.share import WHOLE, Share
from ladder_ray.discover.cause import Cause
from ladder_ray.repairs.baselines.head import BaselineHead
from ladder_ray.repairs.baselines.methods import BASELINES
from ladder_ray.repairs.select import Cost, RepairOutcome, cost_of_adjusting, repair
from ladder_ray.repairs.training_set import TrainingSet
from ladder_ray.run.findings import Withheld
from ladder_ray.run.shards import Places
from ladder_ray.run.stages import Stage

REVISION = 3  # raise it when the same causes would give another head

T = TypeVar("T")


def repair_head(problem: Problem) -> RepairedModel:
    features, settings, baseline = problem.features, problem.settings, None
    method = settings.repair.method
    if method in BASELINES:
        attributes, grouped = group_attributes(problem, [Source(features, problem.rows)])
        name = cast(BaselineName, method)
        baseline = BaselineHead(name, settings.baseline, settings.head.descent, settings.seed, attributes, grouped)
    job = partial(repair, method, baseline=baseline, allow_worse=settings.repair.allow_worse)
    stage = _stage(problem, "repair", RepairOutcome, baseline and [*vars(baseline).values()])
    with problem.runtime.progress.stage("repair", "Repairing"):
        # A baseline draws its batches from all the rows, so it is fitted in one process.
        outcome = stage.load_or(lambda: job(problem.training_set()) if baseline else _fit(problem, job))
    learnt_from = () if outcome.method == "none" else features.table.fingerprints.take(features.val)
    is_adjusted = outcome.method in ("adjusted", "ensemble") and outcome.attributes
    removed = frozenset(cause.id for cause in problem.to_remove if is_adjusted)
    return RepairedModel(outcome, problem.classifier.backbone, features.shards, learnt_from, removed=removed)


def with_what_was_withheld(problem: Problem, repaired: RepairedModel) -> RepairedModel:
    """Try the head that `repair.forbid` would give, so that the verdict can offer it at its price."""
    causes = [cause for cause in problem.causes if cause.misleads and cause.id not in repaired.removed]
    if not causes or repaired.outcome.method == "edited-lora":
        return repaired
    stage = _stage(problem, "cost", tuple[Cost | None], [cause.key for cause in causes])
    with problem.runtime.progress.stage("repair", "Repairing"):
        (cost,) = stage.load_or(lambda: (_fit(problem, cost_of_adjusting, causes),))
    return replace(repaired, withheld=Withheld(causes=[cause.id for cause in causes], **vars(cost)) if cost else None)


def _stage(problem: Problem, name: str, kind: type[T], *inputs: object) -> Stage[T]:
    return Stage(
        problem.runtime.out.stages,
        name,
        kind,
        problem.discovery.key,
        [cause.id for cause in problem.causes],
        problem.rows,
        problem.settings.repair.model_copy(update={"abstain": None}),
        inputs,
        REVISION,
    )


def _fit(problem: Problem, job: Callable[[TrainingSet], T], forbidding: Sequence[Cause] = ()) -> T:
    training = problem.training_set(forbidding)
    if problem.runtime.fits_here(training.features.size):
        return job(training)
    training = training.holding(WHOLE, training.features[:0].copy())
    return problem.runtime.fit(partial(fit_from_shards, job, training, problem.features.shards.places(problem.rows)))


def fit_from_shards(job: Callable[[TrainingSet], T], training: TrainingSet, stored: Places, group: ProcessGroup) -> T:
    share = Share.of(stored.stored_order, group)
    return job(training.holding(share, stored.vectors_of(share)))
