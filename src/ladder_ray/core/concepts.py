"""How well an encoder sees each concept of the reports, measured on pairs of image and report that it never learnt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.hypotheses import MAX_RIVALS, MIN_RIVALS, stems
from ladder_ray.core.statistics import auroc

MIN_FIT = 1 / 3  # the share of a slice that its name is true of, minus that share of the other images; by trial
_FEWEST_MENTIONS = 8  # patients, under which nothing can be said of a concept
_READABLE = 0.7  # the AUROC that a concept must be shown to pass
_CHANCE = 0.05  # that an encoder which sees nothing is taken to see any of the concepts


@dataclass(frozen=True)
class Concept:
    """A phrase of the reports. The encoder *picks* the images whose score for it is over the threshold."""

    phrase: str
    threshold: float
    auroc: float
    size: int  # images that it was measured on
    mentions: int  # of those, how many reports affirm it. The threshold picks as many images
    hits: int  # of the picked images, how many reports affirm it
    readable: bool

    @property
    def precision(self) -> float:
        return self.hits / self.mentions


def contrasts(phrases: Sequence[str], rivals: Sequence[str]) -> Floats:
    """Return the matrix that takes from each phrase's similarity the mean of its rivals'. -> (phrases, phrases)

    An image that is plainly abnormal is close to every finding. By its plain similarity, a concept would pick such
    images, which the classifier gets right too. The `rivals` are among the phrases, with the commonest first.
    """
    matrix = np.eye(len(phrases), dtype=np.float32)
    for at, own in enumerate(map(stems, phrases)):
        others = [phrases.index(one) for one in rivals[:MAX_RIVALS] if not (own <= stems(one) or stems(one) <= own)]
        if len(others) >= MIN_RIVALS:
            matrix[others, at] = -1 / len(others)
    return matrix


def measure_concepts(phrases: Sequence[str], scores: Floats, mentioned: Bools, groups: Ints | None) -> list[Concept]:
    """Measure each phrase that enough reports affirm, and enough do not. `scores` and `mentioned` are (n, phrases).

    A threshold is set by how common the concept is, and not tuned, so the precision that it gives is not flattered.
    """
    patients, found = np.arange(len(scores)) if groups is None else groups, []
    enough = [min(len(set(patients[one])), len(set(patients[~one]))) >= _FEWEST_MENTIONS for one in mentioned.T]
    for at in np.flatnonzero(enough).tolist():
        own, true = scores[:, at], mentioned[:, at]
        count, area = int(true.sum()), auroc(true, own, groups)
        threshold = float(np.sort(own)[-count - 1 : len(own) - count + 1].mean())
        hits = int(true[own > threshold].sum())
        # One patient's images are alike, so they count as one.
        size, positives = len(set(patients)), len(set(patients[true]))
        p = scipy.stats.hypergeom.sf(hits * positives // count - 1, size, positives, positives)
        readable = bool(area and area.value >= _READABLE and p * sum(enough) <= _CHANCE)
        found.append(Concept(phrases[at], threshold, area.value if area else 0.5, len(own), count, hits, readable))
    return found
