"""Whether a phrase says more about the errors than meaningless words do.

If a classifier fails on a whole domain, most directions among the embeddings go with its errors, and an encoder gives
some direction to any string. So a phrase is compared with strings of random letters, as an encoder reads those.
"""

import string

import numpy as np

from ladder_ray.core.arrays import Floats

_COUNT = 300  # strings, which are embedded once for each encoder


def meaningless_phrases() -> list[str]:
    """Always the same. Vowels are commoner in some than in others, so that some can be pronounced."""
    rng, letters = np.random.default_rng(0), np.array(list(string.ascii_lowercase))

    def phrase() -> str:
        chances = np.where(np.isin(letters, list("aeiou")), rng.uniform(0.5, 4), 1)
        lengths = rng.integers(2, 7, rng.integers(1, 5))
        return " ".join("".join(rng.choice(letters, length, p=chances / chances.sum())) for length in lengths)

    return [phrase() for _ in range(_COUNT)]


def standing_out(covariances: Floats) -> Floats:
    """In each test, 1 or -1 if the phrase lies further that way than any meaningless one does in any test, and else 0.

    It is the first of the (tests, 1 + k) statistics, so one more meaningless phrase stands out once in 1 + k times.
    No normal tail would do, since an encoder takes a few strings for such things as product codes. -> (tests,)
    """
    centred = covariances - covariances.mean(axis=1, keepdims=True)
    z = centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-12)
    return np.where(np.abs(z[:, 0]) > np.abs(z[:, 1:]).max(), np.sign(z[:, 0]), 0)
