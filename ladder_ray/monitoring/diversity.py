"""Ranking images so that the first are both relevant and unlike each other."""

import heapq

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, unit

_TOP = 1000  # images that the others are compared with, which is more than a person labels in one go
_POWER = 4  # of the cosine, so that a near copy loses almost half of its score and an image of the same kind little


def varied(relevance: Floats, embeddings: Floats) -> tuple[Ints, Floats]:
    """Order by maximal marginal relevance (Carbonell and Goldstein, 1998), and return the order and the scores.

    An image's score is its `relevance`, from 0 to 1, less a share for the most similar image before it.
    """
    points = unit(embeddings - embeddings.mean(axis=0)).astype(np.float32)
    top, order, scores = np.empty((_TOP, points.shape[1]), np.float32), list[int](), list[float]()
    # Scores only fall, so each is brought up to date only when it comes first. The last number is how far that is.
    heapq.heapify(waiting := [(-float(value), row, 0) for row, value in enumerate(relevance)])
    while waiting:
        (value, row, compared), count = heapq.heappop(waiting), min(len(order), _TOP)
        if compared < count:
            nearest = float(np.clip((top[compared:count] @ points[row]).max(), 0, 1))
            heapq.heappush(waiting, (max(value, -float(relevance[row]) * (1 - nearest**_POWER / 2)), row, count))
            continue
        top[count : count + 1] = points[row]
        order.append(row)
        scores.append(-value)
    return np.array(order), np.array(scores)
