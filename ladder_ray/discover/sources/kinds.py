"""The kinds of a class, such as lamps among household devices: chosen by words, and then found in the features."""

from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.scorers import Linear
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.val import Val

# All were chosen by trial.
_AXES, _PENALTY = 30, 2  # principal axes of the class, and the ridge penalty for each image of the sample
_PURER = 0.75  # a slice's size beside its kind's, since the last members that it could take are mostly of others
_ROUNDS, _CORE = 2, 0.8  # of self-training, and the share of the members, the surest, that it learns from


def propose_kinds(val: Val) -> list[Slice]:
    """They have no names yet. Like a subgroup, one earns its name on images that the encoder embeds afterwards."""
    if (words := val.words) is None or not words.bank.nouns:
        return []
    jobs, nouns = {}, {}
    for label in val.images.labels:
        own = words.sample.of(label)
        if len(own.weights) < val.settings.discover.min_images or len(kinds := words.kinds_of(label)) < 2:
            continue
        chances = words.nouns_of(label).chances(own, kinds)
        nearest = np.eye(len(kinds))[chances.argmax(axis=1)]
        seen = np.flatnonzero(nearest.sum(axis=0) >= THRESHOLDS.min_members / 2)
        # The weighted share is unbiased but rough, and the sample's own is the reverse.
        shares = (np.average(nearest, 0, own.weights) + nearest.mean(axis=0)) / 2
        jobs[label] = partial(
            _scorers, own.examples.observed.features, chances[:, seen], _PURER * np.minimum(shares[seen], 0.5)
        )
        nouns[label] = [words.bank.nouns[kinds[place]] for place in seen]
    return [
        Slice(Attribute("kinds", f"{val.classes[label]}: {noun}", scorer), label)
        for label, scorers in val.images.each(jobs).items()
        for noun, scorer in zip(nouns[label], scorers, strict=False)
    ]


def _scorers(sampled: Floats, chances: Floats, shares: Floats, examples: Examples) -> list[Linear]:
    """Learn each kind from the few `sampled` images, and then from all that are like those. `chances` is (n, kinds)."""
    features = examples.observed.features
    components, axes = principal_axes(features - features.mean(axis=0), _AXES)
    if not len(axes):
        return []
    axes = axes / np.sqrt(components.std(axis=0))[:, None]  # half whitened
    axes /= ((features - features.mean(axis=0)) @ axes.T).std()
    points, taught = ((images - images.mean(axis=0)) @ axes.T for images in (features, sampled))
    weights = np.linalg.solve(taught.T @ taught + _PENALTY * len(taught) * np.eye(len(axes)), taught.T @ chances)
    scorers = []
    for weight, share in zip(weights.T, shares, strict=True):
        for _ in range(_ROUNDS):
            scores = points @ weight
            core = points[scores >= np.quantile(scores, 1 - _CORE * share)].mean(axis=0)
            weight = sum(direction / max((points @ direction).std(), 1e-9) for direction in (weight, core))
        along = (weight @ axes).astype(np.float32)
        scorers.append(Linear(weights=along, bias=-float(np.quantile(features @ along, 1 - share))))
    return scorers
