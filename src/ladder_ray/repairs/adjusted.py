"""One head, trained with an offset on its logits that is dropped at inference.

Whatever the offset already explains, the head has no reason to learn. With the classes' log frequencies that gives
class-balanced retraining (Menon et al., 2021). With log p(class | attributes) it gives a head that ignores them.
"""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads
from ladder_ray.core.statistics import correlation_within
from ladder_ray.repairs.softmax import Fitter
from ladder_ray.repairs.training import Attempt, Cue, Training, keep_original

_STRENGTHS = (1.0, 0.85, 0.7, 0.5, 0.25)
# Below zero because slices were picked where margins were low, and for their hardest images a fair head overshoots.
_LEAST_RELIANCE = -0.15


def class_balanced(training: Training, fitter: Fitter) -> Attempt:
    heads, held_out = _fit(training, fitter, training.log_prior)
    return Attempt("class-balanced", heads, held_out, "The head was retrained on val, with every class weighing alike.")


def adjusted(training: Training, fitter: Fitter) -> Attempt:
    """At the greatest strength that does not turn the shortcut round."""
    cues = training.attributes
    if not cues:
        return keep_original(training, "no slice with a verified name gave an attribute to adjust for")
    prior, posterior = training.log_prior, training.log_posterior
    for strength in _STRENGTHS:
        heads, held_out = _fit(training, fitter, prior + strength * (posterior - prior))
        if reliance(cues, training.labels, held_out) >= _LEAST_RELIANCE:
            break
    account = (
        f"The head was retrained on val so that it gains nothing from the attributes below (strength {strength:g})."
    )
    return Attempt("adjusted", heads, held_out, account, tuple(cue.name for cue in cues))


def reliance(cues: Sequence[Cue], labels: Ints, margins: Floats) -> float:
    """How far margins still fall as the attributes rise, within the slices' classes: a mean correlation."""
    correlations = []
    for cue in cues:
        assert cue.witnessed is not None
        seen = np.isfinite(cue.witnessed) & (cue.label is None or labels == cue.label)
        correlations.append(correlation_within(cue.witnessed[seen], -margins[seen], labels[seen]))
    return float(np.mean(correlations))


def _fit(training: Training, fitter: Fitter, offset: Floats) -> tuple[Heads, Floats]:
    whole = fitter.fit(training.rows, offset=offset)
    return fitter.heads(whole), training.held_out(lambda rows: fitter.heads(fitter.fit(rows, offset=offset)))
