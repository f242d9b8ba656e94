"""The concepts of the reports as attributes. The encoder picks their images, and reports decide where a name is true.

A classifier often misses a finding because its features do not show it, so no scorer on those features could find it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, rows_by
from ladder_ray.core.concepts import Concept
from ladder_ray.core.examples import Examples
from ladder_ray.core.hypotheses import stems
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.slices import Attribute
from ladder_ray.core.statistics import clopper_pearson, error_gap
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val

# An encoder overlooks the faint cases, as the classifier does. So "no sign of it" is a name only if it overlooks few.
_RECALL_FOR_ABSENCE = 0.7


@dataclass(frozen=True)
class ConceptProposal(Proposal):
    family = "reported"
    concept: Concept
    scorer: EmbeddingProbe
    labels: Sequence[int]  # the classes in which it may be a name
    names: frozenset[tuple[int, int]]  # a class, and 1 if having it is a true name there or -1 if lacking it is

    def witness(self, examples: Examples) -> Floats:
        return _picked(self.scorer, examples)

    def held_out(self, examples: Examples) -> Bools:
        return ~np.isnan(self.witness(examples)) & np.isin(examples.labels, self.labels)

    def cut(self, examples: Examples, difficulty: Floats) -> Cut:
        phrase = self.concept.phrase
        attribute = Attribute(
            "reports", phrase, self.scorer, f'with signs of "{phrase}"', f'with no sign of "{phrase}"'
        )
        return Cut(attribute, self.scorer.holds(examples.observed), self.concept.precision, names=self.names)


def possible_names(concepts: Sequence[Concept], classes: Sequence[str]) -> list[Concept]:
    """Keep the readable concepts that say more than the name of a class."""
    return [one for one in concepts if one.readable and not any(stems(one.phrase) <= stems(name) for name in classes)]


def propose(val: Val) -> Iterator[Proposal]:
    for found in val.concepts:
        concept, picked = found.concept, _picked(found.scorer, val.pooled)
        if found.reported is not None:
            gaps = dict(_by_reports(picked, found.reported, val.pooled))
            names = [
                (label, int(np.sign(gap))) for label, gap in gaps.items() if abs(gap) >= val.settings.confirm.min_gap
            ]
            labels = [*gaps]
        else:
            is_measured = any(map(concept.in_class, val.classes))
            names = list(_as_measured(concept, val.classes) if is_measured else _estimated(concept, picked, val.pooled))
            labels = [label for label, _ in names]
        if labels:  # the errors may rule a name out, but have no say in what is tested, or the test would not hold
            yield ConceptProposal(concept, found.scorer, labels, frozenset(names))


def _picked(scorer: EmbeddingProbe, examples: Examples) -> Floats:
    """1 where the encoder picks the image, 0 where not, and NaN where it may not be asked. -> (n,)"""
    return np.heaviside(scorer(examples.observed), 0)


def _by_reports(picked: Floats, reported: Floats, examples: Examples) -> Iterator[tuple[int, float]]:
    """Each class whose picked images' reports affirm it more often, with the error gap of those that truly have it."""
    known = np.flatnonzero(~np.isnan(picked + reported))
    for rows in (known[at] for at in rows_by(examples.labels[known])):
        members, true, one_class = picked[rows] == 1, reported[rows] == 1, np.zeros(len(rows), int)
        if (
            min(members.sum(), (~members).sum()) >= THRESHOLDS.min_members
            and error_gap(members, true, one_class) >= THRESHOLDS.min_fit
        ):
            yield int(examples.labels[rows[0]]), error_gap(true, examples.errors[rows], one_class)


def _as_measured(concept: Concept, classes: Sequence[str]) -> Iterator[tuple[int, int]]:
    """On the images of each class that were held out when the encoder was trained."""
    for label, own in enumerate(map(concept.in_class, classes)):
        if own and own.readable and own.fit >= THRESHOLDS.min_fit:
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
        if min(rate, 1 - rate) * len(rows) < THRESHOLDS.min_members:
            continue
        false = (1 - doubted) * max(overall, concept.mentions / concept.size)
        if _fit(rate, false, recall) >= THRESHOLDS.min_fit:
            yield label, 1
        if recall >= _RECALL_FOR_ABSENCE and _fit(rate, false, doubted) >= THRESHOLDS.min_fit:
            yield label, -1


def _fit(picked: float, falsely: float, recall: float) -> float:
    """Of a class's picked images, the share that have it, minus that share of its others."""
    overlooked = (picked - falsely) * (1 - recall) / recall / (1 - picked)
    return 1 - falsely / picked - max(overlooked, 0)
