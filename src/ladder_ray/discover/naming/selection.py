"""Choosing the few hypotheses worth testing, on the encoder's own embeddings.

Projected scores cannot do this: attributes that go together collapse onto one direction there, and any of them wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, directions
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.rules import Rule
from ladder_ray.discover.merging import spans_classes
from ladder_ray.discover.naming.verification import FEWEST_MEMBERS, truth
from ladder_ray.discover.projection import Projection, left_out
from ladder_ray.discover.thresholds import best_cut, soft_errors

_WEAKEST = 2.5  # standard errors
_SHORTLIST = 12
_LEAST_TRUTH = 0.3
_BACKDROP = 0.5  # a place explains a background's colour but not the reverse, so the colour must do much better


class _Option(NamedTuple):
    merit: float
    description: EmbeddedHypothesis
    rule: Rule
    own: Floats  # (n,)
    members: Bools  # (n,)


@dataclass(frozen=True)
class Namer:
    """Chooses for one class, or for all of them pooled."""

    sample: Sample
    likeness: Floats  # (n,): how much each image looks like its class, to the encoder
    projection: Projection
    leverage: Floats  # (n,)
    encoder: TextEmbedder

    def choose(self, hypotheses: Sequence[Hypothesis], count: int) -> list[tuple[EmbeddedHypothesis, Rule]]:
        """One at a time, each by how much more of the trouble it explains and how well it fits its slice.

        Likeness to the class is explained first, or any phrase that goes with the class itself would win.
        """
        if not hypotheses:
            return []
        strata = self.sample.examples.strata
        # Margins show a trend where there are no errors; doubts keep the easiest images from deciding.
        trouble = unit(soft_errors(self.sample.examples)) - unit(centre_within(self.sample.examples.margins, strata))
        scores = centre_within(self.sample.embeddings @ directions(hypotheses, self.encoder).T, strata)
        explained = centre_within(self.likeness, strata)[:, None]
        chosen: list[tuple[EmbeddedHypothesis, Rule]] = []
        while len(chosen) < count:
            correlation, spread = partial_correlation(scores, trouble, explained)
            # A phrase that only rides on the true attribute correlates nearly as well, but images differ less by it.
            merit = np.where(np.abs(correlation) * np.sqrt(len(strata)) >= _WEAKEST, correlation**2 * spread, 0)
            shortlist = np.argsort(-merit, kind="stable")[: min(_SHORTLIST, np.count_nonzero(merit))]
            options = (self._option(hypotheses[at], int(np.sign(correlation[at])), merit[at]) for at in shortlist)
            best = max(filter(None, options), key=lambda option: option.merit, default=None)
            if best is None:
                break
            chosen.append((best.description, best.rule))
            explained = np.column_stack([explained, centre_within(np.column_stack([best.own, best.members]), strata)])
        return chosen

    def _option(self, hypothesis: Hypothesis, sign: int, merit: float) -> _Option | None:
        """The slice that a hypothesis gives, if it is weak and the words are true of it."""
        examples, description = self.sample.examples, EmbeddedHypothesis.of(hypothesis, sign, self.encoder)
        rule = Rule("features", weight=self.projection.fold(description.direction))
        own = self.sample.embeddings @ description.direction
        if len(np.unique(examples.strata)) > 1 and not spans_classes(own, examples):
            return None
        scores = left_out(rule.score(examples.observed), own, self.leverage, examples.strata)
        cut = best_cut(scores, examples, two_kinds=True)
        if cut is None or cut.strength <= 0:
            return None
        members = scores > cut.threshold
        fit = truth(description, members, self.sample)
        merit *= fit * cut.strength * (_BACKDROP if hypothesis.region == "edge" else 1)
        return (
            _Option(merit, description, replace(rule, threshold=cut.threshold), own, members)
            if fit >= _LEAST_TRUTH
            else None
        )


@dataclass(frozen=True)
class Describer:
    """Finds words for slices of one class that were found without any."""

    sample: Sample
    likeness: Floats  # (n,)
    encoder: TextEmbedder

    def scores(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """-> (n, hypotheses)"""
        embeddings = self.sample.embeddings
        return embeddings @ directions(hypotheses, self.encoder).T if hypotheses else embeddings[:, :0]

    def best(self, members: Bools, hypotheses: Sequence[Hypothesis], scores: Floats) -> EmbeddedHypothesis | None:
        """The hypothesis that best tells the slice from the rest, if one is true.

        A weak subgroup often just looks less like its class, so that is explained first here too.
        """
        if not hypotheses or min(members.sum(), (~members).sum()) < FEWEST_MEMBERS:
            return None
        given = np.column_stack([np.ones(len(members)), self.likeness])
        correlation, spread = partial_correlation(scores, members.astype(float), given)
        merit = np.where(np.abs(correlation) * np.sqrt(len(members)) >= _WEAKEST, correlation**2 * spread, 0)
        options = []
        for at in np.argsort(-merit, kind="stable")[: min(_SHORTLIST, np.count_nonzero(merit))]:
            description = EmbeddedHypothesis.of(hypotheses[at], int(np.sign(correlation[at])), self.encoder)
            if (fit := truth(description, members, self.sample)) >= _LEAST_TRUTH:
                options.append(
                    (merit[at] * fit * (_BACKDROP if description.hypothesis.region == "edge" else 1), description)
                )
        return max(options, key=lambda option: option[0])[1] if options else None


def partial_correlation(scores: Floats, target: Floats, given: Floats) -> tuple[Floats, Floats]:
    """Each column's correlation with the target once both are regressed on `given`, and the spread that it has left.

    centred (n, k), (n,), (n, g) -> (k,), (k,)
    """
    both = np.column_stack([scores, target])
    left = both - given @ np.linalg.lstsq(given, both)[0]
    lengths = np.linalg.norm(left, axis=0)
    alive = lengths > 1e-6 * np.linalg.norm(both, axis=0)
    correlation = left[:, :-1].T @ left[:, -1] / np.maximum(lengths[:-1] * lengths[-1], 1e-300)
    return correlation * alive[:-1] * alive[-1], lengths[:-1] / np.sqrt(len(target))
