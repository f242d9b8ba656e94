"""How well an encoder sees each concept of the reports, measured on pairs of image and report that it never learnt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.hypotheses import MAX_RIVALS, MIN_RIVALS, stems
from ladder_ray.core.statistics import auroc

_FEWEST_MENTIONS = 8  # patients, under which nothing can be said of a concept
_MOST_CLASSES = 30  # within which a concept is measured
_READABLE = 0.7  # the AUROC that a concept must be shown to pass
_CHANCE = 0.05  # that an encoder which sees nothing is taken to see any of the concepts


@dataclass(frozen=True)
class InClass:
    """A concept among the images with one label. That decides whether it can name a part of that class."""

    label: str
    size: int
    mentions: int
    picked: int
    hits: int
    readable: bool

    @classmethod
    def of(cls, label: str, picked: Bools, true: Bools, *, readable: bool) -> "InClass":
        return cls(label, len(true), int(true.sum()), int(picked.sum()), int(true[picked].sum()), readable)

    @property
    def fit(self) -> float:
        """The share of the picked images that have it, minus that share of the others."""
        return self.hits / max(self.picked, 1) - (self.mentions - self.hits) / max(self.size - self.picked, 1)


@dataclass(frozen=True)
class Concept:
    """A phrase of the reports. The encoder *picks* the images whose score for it is over the threshold."""

    phrase: str
    threshold: float
    auroc: float
    size: int  # images that it was measured on
    mentions: int  # of those, how many reports affirm it. The threshold picks as many images
    hits: int  # of the picked images, how many reports affirm it
    readable: bool  # in all the images, or in a class
    classes: tuple[InClass, ...] = ()  # if the images had labels

    def in_class(self, name: str) -> InClass | None:
        return next((one for one in self.classes if _words(one.label) == _words(name)), None)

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


def measure_concepts(
    phrases: Sequence[str], scores: Floats, mentioned: Bools, groups: Ints | None, labels: Texts | None = None
) -> list[Concept]:
    """Measure each phrase that enough reports affirm, and enough do not. `scores` and `mentioned` are (n, phrases).

    A threshold is set by how common the concept is, and not tuned, so the precision that it gives is not flattered.
    """
    patients, found = np.arange(len(scores)) if groups is None else groups, []
    names = [] if labels is None else sorted(set(labels) - {""})
    scopes = [np.ones(len(scores), bool), *(labels == name for name in names if len(names) <= _MOST_CLASSES)]
    enough = np.array(
        [
            [
                min(len(set(patients[rows & one])), len(set(patients[rows & ~one]))) >= _FEWEST_MENTIONS
                for rows in scopes
            ]
            for one in mentioned.T
        ]
    ).reshape(len(phrases), len(scopes))
    for at in np.flatnonzero(enough[:, 0]).tolist():
        own, true = scores[:, at], mentioned[:, at]
        count, area = int(true.sum()), auroc(true, own, groups)
        threshold = float(np.sort(own)[-count - 1 : len(own) - count + 1].mean())
        picked = own > threshold
        seen = [
            bool(measurable) and _sees(own[rows], picked[rows], true[rows], patients[rows], _CHANCE / enough.sum())
            for rows, measurable in zip(scopes, enough[at], strict=True)
        ]
        classes = tuple(
            InClass.of(name, picked[rows], true[rows], readable=readable)
            for name, rows, readable in zip(names, scopes[1:], seen[1:], strict=False)
        )
        figures = (area.value if area else 0.5, len(own), count, int(true[picked].sum()))
        found.append(Concept(phrases[at], threshold, *figures, any(seen), classes))
    return found


def _sees(scores: Floats, picked: Bools, true: Bools, patients: Ints, level: float) -> bool:
    """One patient's images are alike, so they count as one."""
    size, positives, area = len(set(patients)), len(set(patients[true])), auroc(true, scores, patients)
    drawn, hits = (int(one.sum()) * positives / true.sum() for one in (picked, true & picked))
    p = scipy.stats.hypergeom.sf(int(hits) - 1, size, positives, min(round(drawn), size))
    return bool(area and area.value >= _READABLE and p <= level)


def _words(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()
