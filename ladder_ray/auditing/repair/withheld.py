"""The causes that `auto` leaves in the model, and what it would cost to remove them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair.training_set import causes_named, to_remove
from ladder_ray.core.settings import RepairSettings
from ladder_ray.core.slices import cause_id
from ladder_ray.engine.runtime import Runtime
from ladder_ray.repairs.select import Cost, cost_of_adjusting
from ladder_ray.repairs.training_set import TrainingSet
from ladder_ray.run.stages import Stage


def with_what_was_withheld(
    runtime: Runtime,
    discovery: Discovery,
    repaired: RepairedModel,
    training_set: Callable[[RepairSettings], TrainingSet],
    settings: RepairSettings,
) -> RepairedModel:
    """Try the head that `repair.forbid` would give, so that the verdict can offer it at its price."""
    removed = to_remove(discovery, settings) if repaired.outcome.method == "adjusted" else set()
    places = sorted(set(discovery.evidence) - removed - causes_named(settings.fair, discovery.causes))
    if not places or repaired.outcome.method == "edited-lora":
        return repaired
    forbidding = settings.model_copy(update={"forbid": (*settings.forbid, *map(cause_id, places))})

    def fit() -> Cost | None:
        training = training_set(forbidding)
        _ = training.surprise, training.offset(1)  # here, or workers that rounded differently might disagree
        return runtime.fit(partial(cost_of_adjusting, training), training.features.size)

    with runtime.progress.stage("repair", "Repairing"):
        costs = Stage(runtime.out.stages, "cost", list[Cost], discovery.key, forbidding).load_or(
            lambda: list(filter(None, [fit()]))
        )
    return replace(repaired, withheld=(tuple(places), costs[0])) if costs else repaired
