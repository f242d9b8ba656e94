"""Testing one phrase of the user's, over all classes and within each. Unlike a search, it reports what fails too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.examples import ByClass
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Finding, Slice, Status
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.statistics import association_p
from ladder_ray.discover.max_t import residuals_within
from ladder_ray.discover.naming.meaningless import meaningless_phrases, stands_out
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.projection import ScorerFitter
from ladder_ray.discover.selection import as_scored, attribute_gap
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources.phrases import described


class ProbedSide(NamedTuple):
    finding: Finding  # its q-value is adjusted for the classes and the two sides
    name_verified: bool
    typical: Floats  # (n,): how well each image of the sample stands for the slice; -inf outside it


def probe_level(rate: float, number: int) -> float:
    """Return the p-value that a run's nth probe needs. These sum to `rate`, however many probes there are."""
    return rate / (number * (number + 1))


def probe_phrase(
    hypothesis: Hypothesis,
    val: ByClass,
    fitter: ScorerFitter,
    bank: PhraseBank,
    level: float,
    settings: Settings,
    rng: np.random.Generator,
) -> list[ProbedSide]:
    """Return the weaker side of the phrase over all classes and in each, the most significant first."""
    sample, examples = fitter.sample, fitter.sample.examples
    readings = Readings.of([hypothesis], sample, bank)
    having, scores, true = readings.description(0), readings.scores[:, 0], readings.true[:, 0]
    # If the encoder sees it nowhere, the images that are most like it still show what was tested.
    seen = true if true.any() and not true.all() else scores > np.median(scores)
    texts = np.vstack([bank.embed_texts(hypothesis.sentences).mean(axis=0), bank.embed_texts(meaningless_phrases())])
    columns = np.column_stack([scores, sample.embeddings @ texts.T])
    residuals, y, _ = residuals_within(columns, bank.class_similarity(sample)[:, None], examples)
    x, similarities = residuals[:, 0], residuals[:, 1:]
    if not (scorers := list(fitter.hypothesis_slices(having.direction, seen))):
        return []
    scorer, members = next((option for option in scorers if readings.fits(option[1])[0]), scorers[-1])
    attribute = described("probe", scorer, having)
    candidates, tests = list[Slice](), list[tuple[float, bool, bool, Floats]]()
    verified, shown = bool(readings.fits(members)[0]), as_scored(members, scores, examples.labels)
    scopes = list(_scopes(examples.labels, settings.discover.min_images))
    for label, rows in scopes:
        sign = 1 if x[rows] @ y[rows] > 0 else -1
        # Half of the chance of a false finding goes to all classes together, and each test has two sides.
        tried = 2 * (1 if len(scopes) == 1 else 2 if label is None else 2 * (len(scopes) - 1))
        part = examples.take(np.flatnonzero(rows))
        p = tried * association_p(sign * x[rows], y[rows], part.strata, part.groups, level / tried, rng)
        gap = attribute_gap(members[rows] == (sign > 0), shown[rows] == (sign > 0), part, sample.weights[rows])
        if p <= level or label is None or len(scopes) <= FEW_CLASSES:
            candidates.append(Slice(attribute if sign > 0 else attribute.opposite(), label))
            typical = np.where(rows & (shown == (sign > 0)), sign * scores, -np.inf)
            covariances = sign * y[rows] @ similarities[rows]
            describes = verified and (p > level or stands_out(covariances[0], covariances[1:]))
            tests.append((min(p, 1), gap >= settings.confirm.min_gap, describes, typical))
    memberships, sides = Memberships.of(candidates, val), []
    for at, (p, errs_more, describes, typical) in enumerate(tests):
        contrast = memberships.contrast([candidates[at]])
        inside, outside = (contrast.accuracy(side).value or 0 for side in (contrast.members, ~contrast.members))
        weak = errs_more and contrast.gap >= settings.confirm.min_gap and inside < outside
        status: Status = "rejected" if p > level else "confirmed" if weak else "suspected"
        sides.append(ProbedSide(memberships.finding(candidates[at], status, p), describes, typical))
    return sorted(sides, key=lambda side: side.finding.q_value)


def _scopes(labels: Ints, fewest: int) -> Iterator[tuple[int | None, Bools]]:
    classes = rows_by(labels)
    if len(classes) > 1:
        yield None, np.ones(len(labels), bool)
    yield from ((int(labels[rows[0]]), labels == labels[rows[0]]) for rows in classes if len(rows) >= fewest)
