"""The concepts of the reports as attributes. The encoder picks their images, and reports decide where a name is true.

A classifier often misses a finding because its features do not show it, so no rule on those features could find it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, rows_by
from ladder_ray.core.concepts import MIN_FIT, Concept
from ladder_ray.core.examples import Examples
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.core.statistics import clopper_pearson, error_gap
from ladder_ray.discover.attributes import Sides
from ladder_ray.discover.thresholds import MIN_MEMBERS

# An encoder overlooks the faint cases, as the classifier does. So "no sign of it" is a name only if it overlooks few.
_RECALL_FOR_ABSENCE = 0.7


@dataclass(frozen=True)
class ConceptAttribute:
    concept: Concept
    scores: Floats  # (n,): 1 where the encoder picks the image, 0 where not, and NaN where it may not be asked
    held_out: Bools  # the images of the classes in which it may be a name
    names: frozenset[tuple[int, int]]  # a class, and 1 if having it is a true name there or -1 if lacking it is

    def sides(self, difficulty: Floats) -> Sides:
        phrase, rule = self.concept.phrase, Rule("concept", self.concept.threshold, key=self.concept.phrase)
        having = Candidate(None, "reports", f'with signs of "{phrase}"', rule)
        lacking = Candidate(None, "reports", f'with no sign of "{phrase}"', rule.opposite())
        return Sides(having, lacking, self.scores == 1, self.concept.precision, names=self.names)


def concept_attributes(
    concepts: Sequence[Concept], examples: Examples, reported: Mapping[str, Floats], min_gap: float
) -> list[ConceptAttribute]:
    """`reported` has, by phrase, (n,): 1 where an image's own report affirms it, 0 where not, and NaN with none."""
    found = []
    for concept in concepts:
        similarity, own = examples.observed.concepts[concept.phrase], reported.get(concept.phrase)
        picked = np.where(np.isnan(similarity), np.nan, similarity > concept.threshold)
        names = _estimated(concept, picked, examples) if own is None else _by_reports(picked, own, examples, min_gap)
        if true := frozenset(names):
            held_out = ~np.isnan(picked) & np.isin(examples.labels, [label for label, _ in true])
            found.append(ConceptAttribute(concept, picked, held_out, true))
    return found


def _by_reports(picked: Floats, reported: Floats, examples: Examples, min_gap: float) -> Iterator[tuple[int, int]]:
    """The picked images' reports must affirm it more often, and the images that truly have it must err the same way."""
    known = np.flatnonzero(~np.isnan(picked + reported))
    for rows in (known[at] for at in rows_by(examples.labels[known])):
        members, true, one_class = picked[rows] == 1, reported[rows] == 1, np.zeros(len(rows), int)
        if min(members.sum(), (~members).sum()) >= MIN_MEMBERS and error_gap(members, true, one_class) >= MIN_FIT:
            gap = error_gap(true, examples.errors[rows], one_class)
            if abs(gap) >= min_gap:
                yield int(examples.labels[rows[0]]), 1 if gap > 0 else -1


def _estimated(concept: Concept, picked: Floats, examples: Examples) -> Iterator[tuple[int, int]]:
    """With no reports, estimate each class's precision by taking away the picks that are expected to be false.

    A class in which the concept is picked less than in the others may not have it at all, so it gets no benefit of
    the doubt.
    """
    known = np.flatnonzero(~np.isnan(picked))
    overall, recall = float(picked[known].mean()) if len(known) else 0.0, concept.precision
    doubted = clopper_pearson(concept.precision, concept.mentions)[0]
    for rows in (known[at] for at in rows_by(examples.labels[known])):
        rate = float(picked[rows].mean())
        if min(rate, 1 - rate) * len(rows) < MIN_MEMBERS:
            continue
        false = (1 - (concept.precision if rate >= overall else doubted)) * max(
            overall, concept.mentions / concept.size
        )
        overlooked = (rate - false) * (1 - recall) / recall / (1 - rate)  # the share of the others that have it
        if 1 - false / rate - max(overlooked, 0) >= MIN_FIT:
            label = int(examples.labels[rows[0]])
            yield from ((label, sign) for sign in ((1, -1) if recall >= _RECALL_FOR_ABSENCE else (1,)))
