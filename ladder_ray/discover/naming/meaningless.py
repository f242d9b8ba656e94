"""Whether a phrase says more about the errors than meaningless words do.

If a classifier fails on a whole domain, most directions among the embeddings go with its errors, and an encoder gives
some direction to any string. So a phrase is compared with strings of random letters, as an encoder reads those.
"""

import string

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats

_COUNT = 40  # strings, which are embedded once for each encoder
_LEVEL = 0.001  # low, since a meaningless phrase gets a try in each class, and at both of its ends


def meaningless_phrases() -> list[str]:
    """Always the same. Vowels are commoner in some than in others, so that some can be pronounced."""
    rng, letters = np.random.default_rng(0), np.array(list(string.ascii_lowercase))

    def phrase() -> str:
        chances = np.where(np.isin(letters, list("aeiou")), rng.uniform(0.5, 4), 1)
        lengths = rng.integers(2, 7, rng.integers(1, 5))
        return " ".join("".join(rng.choice(letters, length, p=chances / chances.sum())) for length in lengths)

    return [phrase() for _ in range(_COUNT)]


def stands_out(own: float, meaningless: Floats) -> bool:
    """Whether a phrase's statistic lies above the prediction interval of the meaningless phrases' (k,) statistics."""
    count = len(meaningless)
    reach = scipy.stats.t.isf(_LEVEL, count - 1) * meaningless.std(ddof=1) * np.sqrt(1 + 1 / count)
    return bool(own > meaningless.mean() + reach)
