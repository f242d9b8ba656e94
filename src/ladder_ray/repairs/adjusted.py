"""One head, trained with an offset on its logits that is dropped at inference.

Whatever the offset already explains, the head has no reason to learn. With the classes' log frequencies that gives
class-balanced retraining (Menon et al., 2021). With log p(class | attributes) it gives a head that ignores them.
"""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads
from ladder_ray.core.statistics import correlation_within
from ladder_ray.repairs.regression import Offset
from ladder_ray.repairs.softmax import Fitter
from ladder_ray.repairs.training import Attempt, Cue, Training, keep_original

_STRENGTHS = (1.0, 0.85, 0.7, 0.5, 0.25)
# Below zero because slices were picked where margins were low, and for their hardest images a fair head overshoots.
_LEAST_RELIANCE = -0.15


def class_balanced(training: Training, fitter: Fitter) -> Attempt:
    folds, account = _Folds(training, fitter), "The head was retrained on val, with every class weighing alike."
    held_out = folds.held_out(offset := training.offset(0))
    return Attempt("class-balanced", folds.whole(offset), held_out, account)


def adjusted(training: Training, fitter: Fitter) -> Attempt:
    """At the greatest strength that does not turn the shortcut round."""
    cues = training.attributes
    if not cues:
        return keep_original(training, "no slice with a verified name gave an attribute to adjust for")
    folds = _Folds(training, fitter)
    for strength in _STRENGTHS:
        held_out = folds.held_out(offset := training.offset(strength))
        if reliance(cues, training.labels, held_out) >= _LEAST_RELIANCE:
            break
    account = (
        f"The head was retrained on val so that it gains nothing from the attributes below (strength {strength:g})."
    )
    return Attempt("adjusted", folds.whole(offset), held_out, account, tuple(cue.name for cue in cues))


def reliance(cues: Sequence[Cue], labels: Ints, margins: Floats) -> float:
    """How far margins still fall as the attributes rise, within the slices' classes: a mean correlation."""
    correlations = []
    for cue in cues:
        assert cue.witnessed is not None
        seen = np.isfinite(cue.witnessed) & (cue.label is None or labels == cue.label)
        correlations.append(correlation_within(cue.witnessed[seen], -margins[seen], labels[seen]))
    return float(np.mean(correlations))


class _Folds:
    """A head for each fold, which starts from its own last one, and so never learns of the rows that judge it."""

    def __init__(self, training: Training, fitter: Fitter) -> None:
        self._training, self._fitter, self._heads = training, fitter, dict[bytes, Floats]()

    def held_out(self, offset: Offset) -> Floats:
        def fit(rows: Ints) -> Heads:
            key = rows.tobytes()
            self._heads[key] = self._fitter.fit(rows, offset=offset, start=self._heads.get(key))
            return self._fitter.heads(self._heads[key])

        return self._training.held_out(fit)

    def whole(self, offset: Offset) -> Heads:
        start = np.mean(list(self._heads.values()), axis=0)
        return self._fitter.heads(self._fitter.fit(self._training.rows, offset=offset, start=start))
