"""Clusters of the images on which two models disagree.

Which model is right has no part in them, so a test of who is right in a cluster needs no held-out images.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans

from ladder_ray.core.arrays import Bools, Floats, unit

FEWEST_DISAGREEMENTS = 10  # with fewer in a slice, no test among so many could pass
_COUNTS = (2, 4, 8, 16)  # of clusters


def disagreement_clusters(embeddings: Floats, disagree: Bools) -> Iterator[Bools]:
    """Yield the members of each cluster, among all the images. (n, embedding), centred within classes; and (n,)"""
    points = unit(embeddings)
    distinct = len(np.unique(points[disagree], axis=0))
    for count in (1, *_COUNTS):
        if count * FEWEST_DISAGREEMENTS > distinct:
            return
        centres = KMeans(count, n_init=2, random_state=0).fit(points[disagree]).cluster_centers_
        closeness = points @ unit(centres).T
        for at in range(count):
            own = closeness.argmax(axis=1) == at
            if (own & disagree).any():  # it reaches as far as most of its disagreements do
                yield own & (closeness[:, at] >= np.quantile(closeness[own & disagree, at], 0.1))
