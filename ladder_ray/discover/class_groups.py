"""Groups of alike classes. Where a class has too few images to show anything, its group may have enough.

No group depends on which of a class's images are wrong, so a test within a group stays valid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from ladder_ray.core.arrays import Floats, Ints, rows_by, unit
from ladder_ray.core.errors import InputError, some

_NAMED = 3  # classes that stand for a group in its name


@dataclass(frozen=True)
class ClassGroup:
    name: str  # completes "among ..."
    labels: tuple[int, ...]


def stated_groups(hierarchy: Sequence[Sequence[str]], classes: Sequence[str]) -> list[ClassGroup]:
    """From the user's hierarchy, in which each entry is a group's name and then its classes."""
    labels, seen = {name: label for label, name in enumerate(classes)}, set[str]()
    for group, *names in hierarchy:
        if unknown := [name for name in names if name not in labels]:
            raise InputError(
                f'discover.class_groups: "{unknown[0]}" of "{group}" is not one of the classes ({some(classes)}).'
            )
        if repeated := seen.intersection(names):
            raise InputError(f'discover.class_groups: "{min(repeated)}" is in two groups, and may be in only one.')
        seen.update(names)
    return [ClassGroup(group, tuple(sorted({labels[name] for name in names}))) for group, *names in hierarchy]


def alike_groups(vectors: Floats, labels: Sequence[int], classes: Sequence[str]) -> list[ClassGroup]:
    """Cluster k classes into about the square root of k groups. `vectors` has a row for each of `classes`."""
    points = unit(vectors[labels] - vectors[labels].mean(axis=0))
    count = min(round(np.sqrt(len(labels))), len(np.unique(points, axis=0)))
    groups = []
    for places in rows_by(KMeans(count, n_init=3, random_state=0).fit_predict(points)):
        typical = places[np.argsort(-points[places] @ points[places].mean(axis=0), kind="stable")]
        name = "classes such as " + ", ".join(classes[labels[place]] for place in typical[:_NAMED])
        groups.append(ClassGroup(name, tuple(labels[place] for place in places)))
    return [group for group in groups if len(group.labels) > 1]


def by_confusions(labels: Ints, answers: Ints, classes: int) -> Floats:
    """A vector for each class, near those of the classes that it is confused with: a regularised spectral embedding."""
    wrong = labels != answers
    counts = sparse.csr_array((np.ones(wrong.sum()), (labels[wrong], answers[wrong])), shape=(classes, classes))
    links = (counts + counts.T).sqrt()
    degrees = links.sum(axis=1)
    scale = sparse.diags_array((degrees + degrees.mean() + 1e-9) ** -0.5)
    # Adding the identity puts the largest eigenvalues first, and not those that are furthest from 0.
    shifted = scale @ links @ scale + sparse.eye_array(classes) / 2
    return unit(randomized_svd(shifted, round(np.sqrt(classes)), n_iter=30, random_state=0)[0])
