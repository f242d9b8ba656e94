"""Ranking images so that the first are both relevant and unlike each other."""

import heapq

import faiss
import numpy as np

from ladder_ray.core.arrays import Floats, Ints, unit

_NEIGHBOURS = 32
_POWER = 4  # of the cosine, so that a near copy loses almost half of its score and an image of the same kind little


def varied(relevance: Floats, embeddings: Floats) -> tuple[Ints, Floats]:
    """Order by maximal marginal relevance (Carbonell and Goldstein, 1998), and return the order and the scores.

    An image's score is its `relevance`, from 0 to 1, less a share for the most similar image before it.
    """
    points = unit(embeddings - embeddings.mean(axis=0)).astype(np.float32)
    cosines, nearest = faiss.knn(points, points, min(_NEIGHBOURS, len(points)), faiss.METRIC_INNER_PRODUCT)
    kept = 1 - np.clip(cosines, 0, 1) ** _POWER / 2
    share, taken, order = np.ones(len(points)), np.zeros(len(points), bool), list[int]()
    heapq.heapify(waiting := [(-float(value), row) for row, value in enumerate(relevance)])
    scores = list[float]()
    while waiting:
        value, row = heapq.heappop(waiting)
        share[row] = kept[row][taken[nearest[row]]].min(initial=share[row])
        if (now := float(relevance[row] * share[row])) < -value:  # scores only fall, so it can wait for its turn
            heapq.heappush(waiting, (-now, row))
            continue
        taken[row] = True
        order.append(row)
        scores.append(now)
        share[nearest[row]] = np.minimum(share[nearest[row]], kept[row])
    return np.array(order), np.array(scores)
