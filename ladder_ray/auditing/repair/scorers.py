"""The scorers by which the repaired model flags slices. It can read only its own features and the measures."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score
from sklearn.model_selection import StratifiedKFold

from ladder_ray.auditing.records import Discovery
from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.scorers import EmbeddingProbe, Linear, Mark, Observed, Scorer
from ladder_ray.core.slices import Slice
from ladder_ray.core.splits import random_stream
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run.bundle import can_store
from ladder_ray.run.shards import Shards

_MOST_TO_FIT = 20_000  # images to fit a scorer to again, which bounds the memory that it takes
_FOLDS, _SAME_MEMBERS = 3, 0.6  # the Jaccard index at which three in four of the flags are right


def bundle_scorers(features: FeatureSet, new: Shards, discovery: Discovery, seed: int) -> dict[str, Scorer]:
    """By the key of each confirmed slice and of each cause's attribute, a scorer for the `new` features, if any."""
    slices: list[Slice] = [finding for finding in discovery.findings if finding.status == "confirmed"]
    slices += [part for cause in discovery.causes for part in cause.having]
    scorers = {key: _carried(features, new, part, seed) for key, part in {part.key: part for part in slices}.items()}
    return {key: scorer for key, scorer in scorers.items() if scorer and can_store(scorer)}


def _carried(features: FeatureSet, new: Shards, part: Slice, seed: int) -> Scorer | None:
    """Fit it again, for the same members, if it read other features or what a bundle cannot read."""
    scorer, labels, val = part.attribute.scorer, features.table.labels, features.val
    is_stale = new is not features.shards and scorer.needs_the_classifier
    if not (is_stale and can_store(scorer)) and not isinstance(scorer, Mark | EmbeddingProbe):
        return scorer
    rows = val if part.label is None else val[labels[val] == part.label]
    rows = rows[uniform_sample(labels[rows], _MOST_TO_FIT, random_stream(seed, "refit"))]
    vectors, members = new.read("vector", rows), scorer.holds(features.observed(rows))
    return refit_scorer(vectors, members) if is_stale or can_learn(vectors, members) else None


def refit_scorer(features: Floats, members: Bools) -> Linear:
    """Fit a scorer that picks as many images as `members`, and nearly the same. (n, features), mixed (n,)"""
    scale = float(features.std(axis=0).mean()) or 1.0
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit((features - features.mean(axis=0)) / scale, members)
    weights = (fitted.coef_[0] / scale).astype(np.float32)
    last_in, first_out = np.sort(features @ weights)[::-1][members.sum() - 1 :][:2]
    return Linear(weights=weights, bias=-float(last_in + first_out) / 2)


def can_learn(features: Floats, members: Bools) -> bool:
    """Whether such a scorer picks much the same members among images that it was not fitted to."""
    if min(members.sum(), (~members).sum()) < 2 * _FOLDS:
        return False
    picked = np.zeros(len(members), bool)
    for inside, out in StratifiedKFold(_FOLDS).split(features, members):
        picked[out] = refit_scorer(features[inside], members[inside]).holds(Observed(features[out]))
    return bool(jaccard_score(members, picked) >= _SAME_MEMBERS)
