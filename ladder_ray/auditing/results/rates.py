"""A two-class model's sensitivity, specificity and AUROC on a cause's images, with intervals by patient."""

import re
from collections.abc import Sequence

import numpy as np

from ladder_ray.auditing.results.findings import tally
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.heads import Predictions
from ladder_ray.core.settings import Settings
from ladder_ray.core.statistics import auroc
from ladder_ray.data.cells import class_key
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run import findings as record

_NEGATIVE = re.compile(r"(?:normal|healthy|benign|negative|control|absent|no|non|not)(?![a-z])", re.IGNORECASE)


def positive_class(features: FeatureSet, classes: Sequence[str], settings: Settings) -> int | None:
    """The class whose recall is the sensitivity. It is None where nothing makes one of two classes the finding."""
    if len(classes) != 2:
        return None
    if features.head.threshold is not None:
        return 1
    if settings.data.positive:
        return int(class_key(settings.data.positive) != class_key(classes[0]))
    negatives = [at for at, name in enumerate(classes) if _NEGATIVE.match(name)]
    return 1 - negatives[0] if len(negatives) == 1 else 1 if tuple(classes) == ("0", "1") else None


def cause_rates(
    features: FeatureSet,
    predicted: Predictions,
    has: Bools,
    label: int | None,
    positive: int,
    classes: Sequence[str],
) -> record.CauseRates:
    """On test, or on val if there is none. An attribute of one class, `label`, is set against all of the other."""
    rows = features.test if len(features.test) else features.val
    other = features.table.labels[rows] != label if label is not None else False
    inside, outside = (rates(features, predicted, rows[side | other], positive) for side in (has[rows], ~has[rows]))
    return record.CauseRates(
        images="test" if len(features.test) else "val",
        positive=classes[positive],
        only=None if label is None else classes[label],
        inside=inside,
        outside=outside,
    )


def rates(features: FeatureSet, predicted: Predictions, rows: Ints, positive: int) -> record.Rates:
    table, confidences = features.table, predicted.confidences[rows]
    is_positive = table.labels[rows] == positive
    scores = np.where(predicted.labels[rows] == positive, confidences, 1 - confidences)
    return record.Rates(
        sensitivity=tally(table, predicted, rows[is_positive]),
        specificity=tally(table, predicted, rows[~is_positive]),
        auroc=auroc(is_positive, scores, table.groups_of(rows)),
    )
