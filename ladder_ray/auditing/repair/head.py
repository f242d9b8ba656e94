"""A repair of the head alone, on the stored features."""

from collections.abc import Callable
from functools import partial
from typing import cast

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair.groups import Source, group_attributes
from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import WorseRepairError
from ladder_ray.core.settings import BaselineName, Settings
from ladder_ray.data.reading import Data
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.classifier import Classifier
from ladder_ray.repairs.baselines.head import BaselineHead
from ladder_ray.repairs.baselines.methods import BASELINES
from ladder_ray.repairs.select import RepairOutcome, repair
from ladder_ray.repairs.training_set import TrainingSet
from ladder_ray.run.stages import Stage

# Standard errors by which one of Ladder's heads may trail the classifier, since it trades a little for its slices.
# A baseline has no such aim, so it may not trail at all.
_MOST_BEHIND = 2


def repair_head(
    runtime: Runtime,
    data: Data,
    features: ImageFeatures,
    classifier: Classifier,
    discovery: Discovery,
    rows: Ints,
    training_set: Callable[[], TrainingSet],
    settings: Settings,
) -> RepairedModel:
    """`training_set` builds the training set of the val `rows`. It is not called if the repair is cached."""
    method, baseline = settings.repair.method, None
    if method in BASELINES:
        groups = group_attributes(data, classifier.classes, [Source(features, rows)], discovery.findings, settings)
        name = cast(BaselineName, method)
        baseline = BaselineHead(name, settings.baseline, settings.head.descent, settings.seed, *groups)

    def fit() -> RepairOutcome:
        training = training_set()
        _ = training.surprise, training.offset(1)  # here, or workers that rounded differently might disagree
        return runtime.fit(partial(repair, method, training, baseline=baseline), training.features.size)

    with runtime.progress.stage("repair", "Repairing"):
        key = (discovery.key, rows, settings.repair, baseline and [*vars(baseline).values()])
        outcome = Stage(runtime.out.stages, "repair", RepairOutcome, key).load_or(fit)
    if method != "auto" and outcome.lead < (0 if baseline else -_MOST_BEHIND) and not settings.repair.allow_worse:
        raise WorseRepairError(method, outcome.considered[outcome.method], outcome.considered["none"])
    learnt_from = [] if outcome.method == "none" else features.table.fingerprints[features.val].tolist()
    return RepairedModel(outcome, classifier.backbone, features.shards, learnt_from)
