"""The concepts of the reports as attributes. The encoder picks their images, and reports decide where a name is true.

A classifier often misses a finding because its features do not show it, so no rule on those features could find it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, rows_by
from ladder_ray.core.concepts import MIN_FIT, Concept
from ladder_ray.core.examples import Examples
from ladder_ray.core.hypotheses import stems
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


def possible_names(concepts: Sequence[Concept], classes: Sequence[str]) -> list[Concept]:
    """Keep the readable concepts that say more than the name of a class."""
    return [one for one in concepts if one.readable and not any(stems(one.phrase) <= stems(name) for name in classes)]


def concept_attributes(
    concepts: Sequence[Concept],
    examples: Examples,
    classes: Sequence[str],
    reported: Mapping[str, Floats],
    min_gap: float,
) -> list[ConceptAttribute]:
    """`reported` has, by phrase, (n,): 1 where an image's own report affirms it, 0 where not, and NaN with none."""
    found = []
    for concept in concepts:
        similarity, own = examples.observed.concepts[concept.phrase], reported.get(concept.phrase)
        picked = np.where(np.isnan(similarity), np.nan, similarity > concept.threshold)
        if own is not None:
            gaps = dict(_by_reports(picked, own, examples))
            labels, names = [*gaps], [(label, int(np.sign(gap))) for label, gap in gaps.items() if abs(gap) >= min_gap]
        else:
            measured = any(map(concept.in_class, classes))
            names = list(_as_measured(concept, classes) if measured else _estimated(concept, picked, examples))
            labels = [label for label, _ in names]
        if labels:  # the errors may rule a name out, but have no say in what is tested, or the test would not hold
            held_out = ~np.isnan(picked) & np.isin(examples.labels, labels)
            found.append(ConceptAttribute(concept, picked, held_out, frozenset(names)))
    return found


def _by_reports(picked: Floats, reported: Floats, examples: Examples) -> Iterator[tuple[int, float]]:
    """Each class whose picked images' reports affirm it more often, with the error gap of those that truly have it."""
    known = np.flatnonzero(~np.isnan(picked + reported))
    for rows in (known[at] for at in rows_by(examples.labels[known])):
        members, true, one_class = picked[rows] == 1, reported[rows] == 1, np.zeros(len(rows), int)
        if min(members.sum(), (~members).sum()) >= MIN_MEMBERS and error_gap(members, true, one_class) >= MIN_FIT:
            yield int(examples.labels[rows[0]]), error_gap(true, examples.errors[rows], one_class)


def _as_measured(concept: Concept, classes: Sequence[str]) -> Iterator[tuple[int, int]]:
    """On the images of each class that were held out when the encoder was trained."""
    for label, own in enumerate(map(concept.in_class, classes)):
        if own and own.readable and own.fit >= MIN_FIT:
            yield label, 1
            if own.hits >= _RECALL_FOR_ABSENCE * own.mentions:
                yield label, -1


def _estimated(concept: Concept, picked: Floats, examples: Examples) -> Iterator[tuple[int, int]]:
    """With no reports and no labels, take from each class's picks those that may be false.

    False picks can gather in a class that never has the concept, so the precision is the lowest that is likely.
    """
    known = np.flatnonzero(~np.isnan(picked))
    overall = float(picked[known].mean()) if len(known) else 0.0
    recall, doubted = concept.precision, clopper_pearson(concept.precision, concept.mentions)[0]
    for rows in (known[at] for at in rows_by(examples.labels[known])):
        rate, label = float(picked[rows].mean()), int(examples.labels[rows[0]])
        if min(rate, 1 - rate) * len(rows) < MIN_MEMBERS:
            continue
        false = (1 - doubted) * max(overall, concept.mentions / concept.size)
        if _fit(rate, false, recall) >= MIN_FIT:
            yield label, 1
        if recall >= _RECALL_FOR_ABSENCE and _fit(rate, false, doubted) >= MIN_FIT:
            yield label, -1


def _fit(picked: float, falsely: float, recall: float) -> float:
    """Of a class's picked images, the share that have it, minus that share of its others."""
    overlooked = (picked - falsely) * (1 - recall) / recall / (1 - picked)
    return 1 - falsely / picked - max(overlooked, 0)
