"""Testing one hunch of the user's, over all classes and within each. Unlike a search, it reports what fails too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.examples import ByClass, Examples
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute, Finding, Slice, Status
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.statistics import association_p
from ladder_ray.discover.max_t import residuals_within
from ladder_ray.discover.naming.meaningless import meaningless_phrases, standing_out
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.projection import ScorerFitter
from ladder_ray.discover.selection import as_scored, attribute_gap
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources.columns import of_column
from ladder_ray.discover.sources.phrases import described


class ProbedSide(NamedTuple):
    finding: Finding  # its q-value is adjusted for the classes and the two sides
    name_verified: bool
    typical: Floats  # (n,): how well each image of the sample stands for the slice; -inf outside it
    matches: bool  # whether the slice is the images that have the attribute, or the others


class Trial(NamedTuple):
    val: ByClass  # the images on which errors are counted
    level: float
    settings: Settings
    rng: np.random.Generator


class _Words(NamedTuple):
    fit: bool  # whether they describe the members
    similarities: Floats  # (n, 1 + k): to them, and to each of some meaningless phrases


class _Hunch(NamedTuple):
    attribute: Attribute
    scores: Floats  # (n,): its witness
    members: Bools
    words: _Words | None = None


def probe_level(rate: float, number: int) -> float:
    """Return the p-value that a run's nth probe needs. These sum to `rate`, however many probes there are."""
    return rate / (number * (number + 1))


def probe_phrase(hypothesis: Hypothesis, fitter: ScorerFitter, bank: PhraseBank, trial: Trial) -> list[ProbedSide]:
    sample = fitter.sample
    readings = Readings.of([hypothesis], sample, bank)
    having, scores, true = readings.description(0), readings.scores[:, 0], readings.true[:, 0]
    # If the encoder sees it nowhere, the images that are most like it still show what was tested.
    seen = true if true.any() and not true.all() else scores > np.median(scores)
    if not (scorers := list(fitter.hypothesis_slices(having.direction, seen))):
        return []
    scorer, members = next((option for option in scorers if readings.fits(option[1])[0]), scorers[-1])
    texts = np.vstack([bank.embed_texts(hypothesis.sentences).mean(axis=0), bank.embed_texts(meaningless_phrases())])
    words = _Words(bool(readings.fits(members)[0]), sample.embeddings @ texts.T)
    hunch = _Hunch(described("probe", scorer, having), scores, members, words)
    return _sides(hunch, sample.examples, sample.weights, bank.class_similarity(sample)[:, None], trial)


def probe_measure(attribute: Attribute, examples: Examples, covariates: Floats, trial: Trial) -> list[ProbedSide]:
    """For an attribute that is its own witness. The (n, g) `covariates` are regressed out."""
    scores = attribute.scorer(examples.observed)
    return _sides(_Hunch(attribute, scores, scores > 0), examples, np.ones(len(examples)), covariates, trial)


def probe_column(name: str, examples: Examples, trial: Trial) -> list[ProbedSide]:
    """Each category of the column is a hunch, and they share the level. Numbers are cut as an audit cuts them."""
    proposals = [one for one in of_column(name, examples.observed.columns[name]) if one.is_testable(examples)]
    shared, no_covariates, sides = (
        trial._replace(level=trial.level / max(len(proposals), 1)),
        np.empty((len(examples), 0)),
        [],
    )
    for proposal in proposals:
        x, y, _ = residuals_within(proposal.witness(examples)[:, None], no_covariates, examples)
        strata = examples.strata if len(np.unique(examples.strata)) <= FEW_CLASSES else 0 * examples.strata
        if cut := proposal.cut(examples, y * np.sign(np.bincount(strata, x[:, 0] * y))[strata]):
            sides += probe_measure(cut.attribute, examples, no_covariates, shared)
    adjusted = (
        side._replace(finding=replace(side.finding, q_value=min(1, side.finding.q_value * len(proposals))))
        for side in sides
    )
    return sorted(adjusted, key=lambda side: side.finding.q_value)


def _sides(hunch: _Hunch, examples: Examples, weights: Floats, covariates: Floats, trial: Trial) -> list[ProbedSide]:
    """Return the weaker side of the hunch over all classes and in each, the most significant first."""
    attribute, scores, members, words = hunch
    val, level, settings, rng = trial
    residuals, y, _ = residuals_within(
        np.column_stack([scores, *([words.similarities] if words else [])]), covariates, examples
    )
    x, shown = residuals[:, 0], as_scored(members, scores, examples.labels)
    candidates, tests = list[Slice](), list[tuple[float, bool, bool, Floats]]()
    scopes = list(_scopes(examples.labels, settings.discover.min_images))
    beyond = standing_out(np.stack([y[rows] @ residuals[rows, 1:] for _, rows in scopes])) if words and scopes else ()
    for at, (label, rows) in enumerate(scopes):
        sign = 1 if x[rows] @ y[rows] > 0 else -1
        # Half of the chance of a false finding goes to all classes together, and each test has two sides.
        tried = 2 * (1 if len(scopes) == 1 else 2 if label is None else 2 * (len(scopes) - 1))
        part = examples.take(np.flatnonzero(rows))
        p = tried * association_p(sign * x[rows], y[rows], part.strata, part.groups, level / tried, rng)
        gap = attribute_gap(members[rows] == (sign > 0), shown[rows] == (sign > 0), part, weights[rows])
        if words is None and p > level:  # with no weak side to tell of, the user asked about those that have it
            sign = 1
        if p <= level or label is None or (len(scopes) <= FEW_CLASSES and (words or members[rows].any())):
            candidates.append(Slice(attribute if sign > 0 else attribute.opposite(), label))
            typical = np.where(rows & (shown == (sign > 0)), sign * scores, -np.inf)
            describes = words is None or (words.fit and (p > level or bool(beyond[at] == sign)))
            tests.append((min(p, 1), gap >= settings.confirm.min_gap, describes, typical))
    memberships, sides = Memberships.of(candidates, val), []
    for candidate, (p, errs_more, describes, typical) in zip(candidates, tests, strict=True):
        contrast = memberships.contrast([candidate])
        inside, outside = (contrast.accuracy(side).value or 0 for side in (contrast.members, ~contrast.members))
        weak = errs_more and contrast.gap >= settings.confirm.min_gap and inside < outside
        status: Status = "rejected" if p > level else "confirmed" if weak else "suspected"
        matches = candidate.attribute is attribute
        sides.append(ProbedSide(memberships.finding(candidate, status, p), describes, typical, matches))
    return sorted(sides, key=lambda side: side.finding.q_value)


def _scopes(labels: Ints, fewest: int) -> Iterator[tuple[int | None, Bools]]:
    classes = rows_by(labels)
    if len(classes) > 1:
        yield None, np.ones(len(labels), bool)
    yield from ((int(labels[rows[0]]), labels == labels[rows[0]]) for rows in classes if len(rows) >= fewest)
