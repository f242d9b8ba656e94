"""Adaptive subgroups: each class decomposed into as many parts as its features and the classifier's outputs show.

This is section 3.2 of "Adaptive and Scalable Discovery and Mitigation of Multiple Biased Subgroups". It needs no
encoder.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import faiss
import numpy as np
from scipy.special import log_softmax

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import SubgroupSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.thresholds import WORTH_A_TEST, excess_doubt

IMAGES_EACH = 15  # the fewest that a class must have for each of its subgroups
_FEWEST_SIGNALS = 12
_RESTARTS = 20


@dataclass(frozen=True)
class Decomposition:
    """An image of the class is in the subgroup where `weight @ features + bias` is highest."""

    label: int
    weight: Floats  # (subgroups, features); no rows if the class could not be decomposed
    bias: Floats
    problem: str = ""  # why not


def decompose(
    examples: Examples, logits: Floats, similarity: Floats | None, settings: SubgroupSettings, seed: int
) -> Decomposition:
    """Of one class. `logits` is (n, classes), and `similarity` an optional further signal, (n,)."""
    label, blocks = int(examples.labels[0]), (examples.observed.features, *examples.observed.surrogates)

    def whole(problem: str) -> Decomposition:
        return Decomposition(label, np.empty((0, 0)), np.empty(0), problem)

    if len(examples) < 2 * IMAGES_EACH:
        return whole(f"Too few images: a class needs about {4 * IMAGES_EACH} in val to be decomposed.")
    centre, scale = equal_norms(blocks)
    x = (np.hstack(blocks) - centre) * scale
    basis = dynamic_svd(x, supervision(x, logits, label, similarity), settings.delta)
    if not len(basis):
        return whole("Their features are constant, so nothing tells one image from another.")
    basis, most = basis[: rank_above_noise(x)], len(examples) // IMAGES_EACH
    if not len(basis):
        return whole("Their features vary alike in every direction, so they make one subgroup.")
    if settings.assignment == "cosine":
        directions = basis[:most]
    else:  # once centred, k groups span k - 1 directions
        directions = spherical_k_means(x, min(len(basis) + 1, most), seed)
    directions = directions[np.unique(np.argmax(x @ directions.T, axis=1))]
    if len(directions) < 2:
        return whole("They make one subgroup. Lower subgroups.delta for more.")
    weight = directions * scale
    return Decomposition(label, weight.astype(np.float32), (-weight @ centre).astype(np.float32))


def equal_norms(blocks: Sequence[Floats]) -> tuple[Floats, Floats]:
    """What to subtract from each column, and multiply it by, for every model's features to weigh alike."""
    centres, scales = [], []
    for block in blocks:
        centres.append(block.mean(axis=0, dtype=np.float64))
        spread = np.linalg.norm(block - centres[-1]) / np.sqrt(len(block))
        varies = spread > 1e-5 * np.linalg.norm(centres[-1])  # and not by rounding alone
        scales.append(np.full(block.shape[1], 1 / spread if varies else 0.0))
    return np.concatenate(centres), np.concatenate(scales)


def supervision(x: Floats, logits: Floats, label: int, similarity: Floats | None) -> Floats:
    """P: the logits, the loss and any similarity, centred. (n, features), (n, classes) -> (n, signals)

    The rank cannot exceed the number of signals, and two classes give about one. So with few classes the features'
    own leading components are signals too, as in the paper's section 3.1.
    """
    loss = -log_softmax(logits, axis=1)[:, label]
    logits = logits - logits.mean(axis=1, keepdims=True)
    single = [loss] if similarity is None else [loss, similarity]
    parts = [(logits, logits.shape[1]), *((signal[:, None], 1) for signal in single)]
    if logits.shape[1] < _FEWEST_SIGNALS:
        left, values, _ = np.linalg.svd(x, full_matrices=False)
        parts.append(((left * values)[:, :_FEWEST_SIGNALS], _FEWEST_SIGNALS))
    centred = [(signals - signals.mean(axis=0), count) for signals, count in parts]
    return np.hstack([signals * np.sqrt(count) / max(np.linalg.norm(signals), 1e-9) for signals, count in centred])


def dynamic_svd(x: Floats, signals: Floats, delta: float) -> Floats:
    """Equation 1 on the cross-covariance: the fewest singular vectors that leave at most `delta` of its energy out.

    On the features alone it would ask for dozens. centred (n, features), (n, signals) -> (g, features)
    """
    _, values, vectors = np.linalg.svd(signals.T @ x, full_matrices=False)
    left_out = np.cumsum(values[::-1] ** 2)[::-1]  # by keeping 0, 1, 2... vectors
    return np.asarray(vectors[: np.count_nonzero(left_out > delta * left_out[0])])


def rank_above_noise(x: Floats) -> int:
    """How many directions stand out from white noise (Gavish and Donoho, 2014). centred (n, features) -> a count

    Logits follow the features' noise too, so equation 1 alone would cut one round cloud into many groups.
    """
    values, shape = np.linalg.svd(x, compute_uv=False), min(x.shape) / max(x.shape)
    return int(np.count_nonzero(values > np.polyval([0.56, -0.95, 1.82, 1.43], shape) * np.median(values)))


def spherical_k_means(x: Floats, count: int, seed: int) -> Floats:
    """(n, features) -> (count, features), each of length 1"""
    means = faiss.Kmeans(x.shape[1], count, nredo=_RESTARTS, spherical=True, seed=seed % 2**31)
    means.cp.min_points_per_centroid = 1
    means.train(np.ascontiguousarray(unit(x), dtype=np.float32))
    return np.asarray(means.centroids)


def subgroup_candidates(decomposition: Decomposition, examples: Examples) -> list[Candidate]:
    """Every subgroup, numbered from the weakest. Only those that look weak are to be tested."""
    needs, weight, bias = examples.observed.surrogates, decomposition.weight, decomposition.bias
    rules = [Rule("surrogates" if needs else "features", 0.0, weight, bias=bias, cell=at) for at in range(len(bias))]
    strengths = [excess_doubt(rule.holds(examples.observed), examples) for rule in rules]
    return [
        Candidate(
            decomposition.label,
            "subgroups",
            f"in subgroup {place + 1}",
            rules[at],
            subgroup=place + 1,
            tested=strengths[at] >= WORTH_A_TEST,
        )
        for place, at in enumerate(np.argsort(np.negative(strengths), kind="stable"))
    ]
