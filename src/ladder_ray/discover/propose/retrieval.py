"""The sentences that tell a class's right answers from its wrong ones (LADDER, section 2.1)."""

import faiss
import numpy as np

from ladder_ray.core.arrays import Floats, Ints, centre_within, rows_by
from ladder_ray.core.examples import Sample

_FEWEST_WRONG = 10


def right_minus_wrong(sample: Sample) -> Floats:
    """The mean embedding of the right images less that of the wrong ones, within classes. -> (embedding,)

    A mean of two or three errors is mostly noise, so near misses make their number up.
    """
    examples = sample.examples
    wrong = np.zeros(len(examples), bool)
    for rows in rows_by(examples.labels):
        count = max(int(examples.errors[rows].sum()), min(_FEWEST_WRONG, len(rows) // 4))
        wrong[rows[np.argsort(examples.margins[rows], kind="stable")[:count]]] = True
    if wrong.all() or not wrong.any():
        return np.zeros(sample.embeddings.shape[1])
    centred = centre_within(sample.embeddings, examples.labels)
    return np.asarray(centred[~wrong].mean(axis=0) - centred[wrong].mean(axis=0))


class SentenceIndex:
    def __init__(self, vectors: Floats) -> None:
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(np.ascontiguousarray(vectors, dtype=np.float32))

    def retrieve(self, difference: Floats, count: int) -> tuple[Ints, Ints]:
        """What the right images have, and what the wrong ones have: at most `count` positions each, nearest first."""
        queries = np.stack([difference, -difference]).astype(np.float32)
        similarity, found = self._index.search(queries, min(count, self._index.ntotal))
        return found[0][similarity[0] > 0], found[1][similarity[1] > 0]
