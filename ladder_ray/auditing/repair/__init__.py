"""Stage: repair the classifier, by a new head or by training its backbone."""

from collections.abc import Sequence
from dataclasses import replace

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair.backbone import repair_backbone
from ladder_ray.auditing.repair.edited import causes_to_train_out, train_out
from ladder_ray.auditing.repair.escalation import beyond_the_head
from ladder_ray.auditing.repair.head import repair_head, with_what_was_withheld
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.auditing.repair.retraining import train_images
from ladder_ray.auditing.repair.scorers import bundle_scorers
from ladder_ray.core.settings import Settings

__all__ = ["Problem", "repair"]
_METHOD_SECTIONS = ("baseline", "head", "lora", "train")
_METHOD_FIELDS = ("method", "phrase", "n", "layers", "allow_worse")  # of `repair`; its others are the user's wishes


def repair(problem: Problem, fallbacks: Sequence[Settings]) -> tuple[RepairedModel, Settings]:
    """The repaired model, and the settings that made it. If the judge turns a method down, the next one is tried."""
    settings, problem = problem.settings, _runnable(problem)
    repaired = _by_method(problem)
    refusal = repaired.outcome.refusal
    for other in fallbacks:
        if repaired.outcome.refusal and (other.repair.can_forbid or not settings.repair.forbid):
            settings = _with_method_of(other, settings)
            problem = _runnable(replace(problem, settings=settings))
            repaired = _by_method(problem)
    warnings = [*filter(None, [refusal]), *repaired.warnings]
    if doubted := len(problem.doubted):
        warnings.append(
            f"The new head was fitted and judged without {doubted:,} of the val images, whose labels are probably "
            "wrong. They also distort the figures of the causes, so check them with "
            "`ladder labels RUN --out labels.csv`."
        )
    scorers = bundle_scorers(problem.features, repaired.shards, problem.discovery, problem.settings.seed)
    return replace(repaired, scorers=scorers, warnings=tuple(warnings)), settings


def _runnable(problem: Problem) -> Problem:
    """With no weak slice LoRA has nothing to work on, and `auto` takes its place."""
    chosen = problem.settings.repair
    if chosen.method != "lora" or problem.weak_slices:
        return problem
    auto = chosen.model_copy(update={"method": "auto"})
    return replace(problem, settings=problem.settings.model_copy(update={"repair": auto}))


def _by_method(problem: Problem) -> RepairedModel:
    chosen = problem.settings.repair
    if chosen.method == "edited-lora":
        return train_out(problem, causes_to_train_out(problem), train_images(problem))
    if chosen.changes_backbone:
        return repair_backbone(problem)
    repaired = repair_head(problem)
    return with_what_was_withheld(problem, beyond_the_head(problem, repaired)) if chosen.method == "auto" else repaired


def _with_method_of(other: Settings, settings: Settings) -> Settings:
    """Another method, held to this command's wishes, such as what is fair and what is forbidden."""
    chosen = settings.repair.model_copy(update={name: getattr(other.repair, name) for name in _METHOD_FIELDS})
    return settings.model_copy(update={name: getattr(other, name) for name in _METHOD_SECTIONS} | {"repair": chosen})
