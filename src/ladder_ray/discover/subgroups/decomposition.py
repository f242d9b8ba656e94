"""Adaptive subgroups: each class decomposed into as many parts as its features and the classifier's outputs show.

This is section 3.2 of "Adaptive and Scalable Discovery and Mitigation of Multiple Biased Subgroups". It needs no
encoder.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import faiss
import numpy as np
from scipy.special import log_softmax

from ladder_ray.core.arrays import Floats, principal_axes, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import SubgroupSettings
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.subgroups.separated_clusters import islands
from ladder_ray.discover.thresholds import WORTH_A_TEST, excess_soft_error

IMAGES_EACH = 15  # the fewest that a class must have for each of its subgroups
_FEWEST_SIGNALS = 12
_RESTARTS = 20
_STEEP = 10  # so that an island's score outweighs the others', which are about 1 at most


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
    # On its own axes a class keeps every length and angle, and has no more columns than images.
    x, axes = principal_axes((np.hstack(blocks) - centre) * scale)
    if not len(axes):
        return whole("Their features are constant, so nothing tells one image from another.")
    basis = dynamic_svd(x, supervision(x, logits, label, similarity), settings.delta)
    rank, most = rank_above_noise(x, len(centre)), len(examples) // IMAGES_EACH
    if not rank:
        return whole("Their features vary alike in every direction, so they make one subgroup.")
    if settings.assignment == "cosine":
        directions = basis[: min(rank, most)]
        levels: Floats = np.zeros(len(directions))
    else:  # once centred, k groups span k - 1 directions
        directions, levels = with_islands(x, rank, spherical_k_means(x, min(len(basis[:rank]) + 1, most), seed))
    used = np.unique(np.argmax(x @ directions.T + levels, axis=1))
    if len(used) < 2:
        return whole("They make one subgroup. Lower subgroups.delta for more.")
    weight = directions[used] @ axes * scale
    return Decomposition(label, weight.astype(np.float32), (levels[used] - weight @ centre).astype(np.float32))


def with_islands(x: Floats, rank: int, directions: Floats) -> tuple[Floats, Floats]:
    """Each island as a subgroup, and the others that it leaves enough of. -> (subgroups, axes), (subgroups,)"""
    cells = np.argmax(x @ directions.T, axis=1)
    if not (found := islands(x, rank, cells, IMAGES_EACH)):
        return directions, np.zeros(len(directions))
    mainland = cells[~np.any([one.members for one in found], axis=0)]
    sizes = np.bincount(mainland, minlength=len(directions))
    kept = directions[sizes >= max(1, min(IMAGES_EACH, sizes.max()))]
    levels = [0.0] * len(kept) + [_STEEP * one.bias for one in found]
    return np.vstack([kept, *(_STEEP * one.weight for one in found)]), np.array(levels)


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
    """P: the logits, the loss and any similarity, centred. (n, axes), (n, classes) -> (n, signals)

    The rank cannot exceed the number of signals, and two classes give about one. So with few classes the features'
    own leading components are signals too, as in the paper's section 3.1.
    """
    loss = -log_softmax(logits, axis=1)[:, label]
    logits = logits - logits.mean(axis=1, keepdims=True)
    single = [loss] if similarity is None else [loss, similarity]
    parts = [(logits, logits.shape[1]), *((signal[:, None], 1) for signal in single)]
    if logits.shape[1] < _FEWEST_SIGNALS:
        parts.append((x[:, :_FEWEST_SIGNALS], _FEWEST_SIGNALS))
    centred = [(signals - signals.mean(axis=0), count) for signals, count in parts]
    return np.hstack([signals * np.sqrt(count) / max(np.linalg.norm(signals), 1e-9) for signals, count in centred])


def dynamic_svd(x: Floats, signals: Floats, delta: float) -> Floats:
    """Equation 1 on the cross-covariance: the fewest singular vectors that leave at most `delta` of its energy out.

    On the features alone it would ask for dozens. centred (n, features), (n, signals) -> (g, features)
    """
    along, vectors = principal_axes(signals.T @ x)
    left_out = np.cumsum((along**2).sum(axis=0)[::-1])[::-1]  # by keeping 0, 1, 2... vectors
    return vectors[: np.count_nonzero(left_out > delta * left_out[:1])]


def rank_above_noise(x: Floats, width: int) -> int:
    """How many directions stand out from white noise (Gavish and Donoho, 2014). x is (n, axes) of `width` features.

    Logits follow the features' noise too, so equation 1 alone would cut one round cloud into many groups.
    """
    short, long = sorted((len(x), width))
    values, shape = np.pad(np.linalg.norm(x, axis=0), (0, short - x.shape[1])), short / long
    return int(np.count_nonzero(values > np.polyval([0.56, -0.95, 1.82, 1.43], shape) * np.median(values)))


def spherical_k_means(x: Floats, count: int, seed: int) -> Floats:
    """(n, features) -> (count, features), each of length 1"""
    means = faiss.Kmeans(x.shape[1], count, nredo=_RESTARTS, spherical=True, seed=seed % 2**31)
    means.cp.min_points_per_centroid = 1
    means.train(np.ascontiguousarray(unit(x), dtype=np.float32))
    return np.asarray(means.centroids)


@dataclass(frozen=True)
class ClassSubgroups:
    """A class's subgroups, and how weak each looks on the images that they were made from."""

    decomposition: Decomposition
    needs: Literal["features", "surrogates"]
    strengths: tuple[float, ...]
    to_gain: int  # errors in those that look weak

    @classmethod
    def of(cls, decomposition: Decomposition, examples: Examples) -> Self:
        needs: Literal["features", "surrogates"] = "surrogates" if examples.observed.surrogates else "features"
        members = [rule.holds(examples.observed) for rule in _rules(decomposition, needs)]
        strengths = tuple(excess_soft_error(inside, examples) for inside in members)
        weak = (inside for inside, strength in zip(members, strengths, strict=True) if strength >= WORTH_A_TEST)
        return cls(decomposition, needs, strengths, sum(int(examples.errors[inside].sum()) for inside in weak))

    @property
    def candidates(self) -> list[Candidate]:
        """Every subgroup, numbered from the weakest. Only those that look weak are to be tested."""
        rules = _rules(self.decomposition, self.needs)
        return [
            Candidate(
                self.decomposition.label,
                "subgroups",
                f"in subgroup {place}",
                rules[at],
                subgroup=place,
                tested=self.strengths[at] >= WORTH_A_TEST,
            )
            for place, at in enumerate(np.argsort(np.negative(self.strengths), kind="stable"), 1)
        ]


def find_subgroups(
    head: Heads, similar: Floats | None, settings: SubgroupSettings, seed: int, examples: Examples
) -> ClassSubgroups:
    """Of one class. `similar` is an optional vector whose dot product with the features is a further signal."""
    features = examples.observed.features
    similarity = None if similar is None else features @ similar
    return ClassSubgroups.of(decompose(examples, head.logits(features), similarity, settings, seed), examples)


def _rules(decomposition: Decomposition, needs: Literal["features", "surrogates"]) -> list[Rule]:
    weight, bias = decomposition.weight, decomposition.bias
    return [Rule(needs, 0.0, weight, bias=bias, cell=at) for at in range(len(bias))]
