"""Whether an encoder can read some images at all, where no reports show it. The bounds were chosen by trial."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import margins
from ladder_ray.core.hypotheses import directions
from ladder_ray.core.statistics import class_aurocs
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.naming.phrases import PhraseBank

_ALIKE = 0.8  # the mean cosine between images from which the encoder takes them for much the same picture
_TELLS_CLASSES = 0.65  # the AUROC from which it knows the classes by their names


def class_auroc(sample: Sample, bank: PhraseBank) -> float:
    """Return how well the encoder tells each class from the others by name, as the mean over the classes."""
    similarity, labels = sample.embeddings @ bank.class_embeddings.T, sample.examples.labels
    if len(present := np.unique(labels)) < 2:
        return 0.5
    scores = np.column_stack([margins(similarity, np.full(len(labels), label)) for label in present])
    return float(np.diag(class_aurocs(scores, labels, sample.weights)).mean())


def can_read(embeddings: Floats, bank: PhraseBank, aurocs: Sequence[float]) -> bool:
    """It cannot if the images all look alike to it, no phrase parts them, and it does not know their classes."""
    return bool(
        np.square(embeddings.mean(axis=0)).sum() < _ALIKE
        or np.mean(aurocs) >= _TELLS_CLASSES
        or (embeddings @ directions(bank.vocabulary, bank).T).std(axis=0).max() >= THRESHOLDS.min_contrast
    )
