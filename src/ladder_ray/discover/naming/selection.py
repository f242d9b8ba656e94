"""Selecting the few hypotheses that are worth a test, by the encoder's own embeddings.

Projected scores cannot do this: correlated attributes collapse onto one direction there, and any of them could win.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, directions
from ladder_ray.core.rules import Rule
from ladder_ray.discover.naming import verification
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import name_fit
from ladder_ray.discover.projection import Projection, hypothesis_slice
from ladder_ray.discover.thresholds import soft_errors, spans_classes


class HypothesisSelector:
    """Selects hypotheses on the sample of one class, or of all classes pooled."""

    def __init__(self, sample: Sample, phrases: PhraseBank) -> None:
        self._sample, self._phrases = sample, phrases
        # This is always regressed out first, or any phrase that goes with the class itself would win.
        self._class_similarity = phrases.class_similarity(sample)

    def scores(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """Return the encoder's score of each image for each hypothesis. -> (n, hypotheses)"""
        embeddings = self._sample.embeddings
        return embeddings @ directions(hypotheses, self._phrases.encoder).T if hypotheses else embeddings[:, :0]

    def select(
        self, hypotheses: Sequence[Hypothesis], label: int | None, projection: Projection, count: int
    ) -> Iterator[tuple[EmbeddedHypothesis, Rule]]:
        """Yield up to `count` slices by forward selection: each explains errors that the earlier ones do not."""
        sample, examples, strata = self._sample, self._sample.examples, self._sample.examples.strata
        hypotheses, pooled = self._phrases.beyond_classes(hypotheses, label), len(np.unique(strata)) > 1
        # Margins show a trend even where there are no errors, and soft errors keep the easiest images from dominating.
        difficulty = unit(soft_errors(examples)) - unit(centre_within(examples.margins, strata))
        scores = centre_within(self.scores(hypotheses), strata)
        explained = centre_within(self._class_similarity, strata)[:, None]
        for _ in range(count):
            options = []
            for description, relevance in self._shortlist(hypotheses, scores, difficulty, explained):
                if pooled and not spans_classes(sample.embeddings @ description.direction, examples):
                    continue
                found = hypothesis_slice(description.direction, sample, projection)
                if found is None or found.strength <= 0:
                    continue
                if (fit := name_fit(description, found.members, sample)) >= verification.MIN_FIT_TO_PROPOSE:
                    options.append((relevance * (fit * found.strength), description, found))
            if not options:
                return
            _, description, best = max(options, key=lambda option: option[0])
            yield description, best.rule
            chosen = np.column_stack([sample.embeddings @ description.direction, best.members])
            explained = np.column_stack([explained, centre_within(chosen, strata)])

    def describe(self, members: Bools, hypotheses: Sequence[Hypothesis], scores: Floats) -> EmbeddedHypothesis | None:
        """Return the hypothesis that best tells the (n,) members of a given slice from the rest, if any fits."""
        if not hypotheses or min(members.sum(), (~members).sum()) < verification.MIN_MEMBERS:
            return None
        covariates, options = np.column_stack([np.ones(len(members)), self._class_similarity]), []
        for description, relevance in self._shortlist(hypotheses, scores, members.astype(float), covariates):
            if (fit := name_fit(description, members, self._sample)) >= verification.MIN_FIT_TO_PROPOSE:
                options.append((relevance * fit, description))
        return max(options, key=lambda option: option[0])[1] if options else None

    def _shortlist(
        self, hypotheses: Sequence[Hypothesis], scores: Floats, target: Floats, covariates: Floats
    ) -> Iterator[tuple[EmbeddedHypothesis, float]]:
        """Yield the hypotheses that best predict the target, signed to correlate positively, with their relevance."""
        correlation, spread = partial_correlation(scores, target, covariates)
        # A phrase that merely goes with the true attribute correlates nearly as well, but its scores vary less.
        significant = np.abs(correlation) * np.sqrt(len(target)) >= verification.MIN_CORRELATION_Z
        relevance = np.where(significant, correlation**2 * spread, 0)
        for at in np.argsort(-relevance, kind="stable")[: min(verification.SHORTLIST, np.count_nonzero(relevance))]:
            description = EmbeddedHypothesis.of(hypotheses[at], int(np.sign(correlation[at])), self._phrases.encoder)
            discount = verification.BACKGROUND_DISCOUNT if hypotheses[at].region == "edge" else 1
            yield description, relevance[at] * discount


def partial_correlation(scores: Floats, target: Floats, covariates: Floats) -> tuple[Floats, Floats]:
    """Return each column's correlation with the target, and its standard deviation, with `covariates` regressed out.

    The inputs must be centred, unless `covariates` has a constant column. (n, k), (n,), (n, g) -> (k,), (k,)
    """
    both = np.column_stack([scores, target])
    residuals = both - covariates @ np.linalg.lstsq(covariates, both)[0]
    lengths = np.linalg.norm(residuals, axis=0)
    varies = lengths > 1e-6 * np.linalg.norm(both, axis=0)
    correlation = residuals[:, :-1].T @ residuals[:, -1] / np.maximum(lengths[:-1] * lengths[-1], 1e-300)
    return correlation * varies[:-1] * varies[-1], lengths[:-1] / np.sqrt(len(target))
