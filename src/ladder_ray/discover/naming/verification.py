"""Testing whether a slice's name is right, by the encoder's own scores on the testing half.

Projected scores cannot do this: they are made of the classifier's features, so they follow its margins for any words.
"""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within
from ladder_ray.core.examples import Examples, Sample
from ladder_ray.core.hypotheses import MIN_RIVALS, EmbeddedHypothesis
from ladder_ray.core.slices import Candidate
from ladder_ray.core.statistics import association_p, q_values, ranks_within

# The thresholds of naming, all chosen by trial. `selection` applies the first five, on the proposing half.
MIN_CORRELATION_Z = 2.5  # standard errors by which a phrase's score must correlate with its target
SHORTLIST = 12  # how many of the best correlated phrases are examined in full
BACKGROUND_DISCOUNT = 0.5  # a place explains a background's colour but not the reverse, so the colour must do better
MIN_FIT_TO_PROPOSE, _MIN_FIT_TO_VERIFY = 0.3, 0.4  # of `name_fit`
MIN_MEMBERS = 4  # images needed both inside and outside a slice to compare the two
_MIN_AUROC = 0.75  # the chance that a member outscores another image of its class
_MIN_COSINE_GAP = 0.035  # a difference in mean score from which the encoder clearly tells the two sides apart
_RANK_DIVISOR, _RANK_PER_ROOT = 3, 1.3  # of r alternatives, min(r / 3, 1.3 sqrt(r)) may beat a phrase that is true
_FAINTEST_COLOUR = 0.03  # colours that vary by less than this share of the full range count for little


def verify_names(candidates: Sequence[Candidate], sample: Sample, rate: float, rng: np.random.Generator) -> list[bool]:
    """Test each name, at the false-discovery `rate`. The name of a property or a column needs no test."""
    passed = _passed([_test(one.description, one, sample, rng, as_cause=True) for one in candidates], rate)
    return [named or one.rule.needs in ("pixels", "column") for one, named in zip(candidates, passed, strict=True)]


def verify_explanations(
    candidates: Sequence[Candidate], sample: Sample, rate: float, rng: np.random.Generator
) -> list[bool]:
    """Test each VLM explanation. It claims less than a name: only that its words set the subgroup apart."""
    claims = [(one.explanation.description if one.explanation else None, one) for one in candidates]
    return _passed([_test(*claim, sample, rng, as_cause=False) for claim in claims], rate)


def _passed(tests: Sequence[tuple[float, bool] | None], rate: float) -> list[bool]:
    adjusted = iter(q_values([test[0] for test in tests if test]))
    return [test is not None and next(adjusted) <= rate and test[1] for test in tests]


def name_fit(description: EmbeddedHypothesis, members: Bools, sample: Sample) -> float:
    """Return the share of members that the name is true of minus that of the rest; 1 with too few alternatives."""
    region = description.hypothesis.region
    if region and _where_colours_differ(members, sample.examples) != region:
        return 0.0
    if not _is_visible(description, members, sample.embeddings):
        return 0.0
    if (count := len(description.contenders) - 1) < MIN_RIVALS:
        return 1.0
    # A score only orders the images. An image has the attribute if few of the alternatives describe it better.
    similarity = sample.embeddings @ description.contenders.T
    better = (similarity[:, 1:] > similarity[:, :1]).sum(axis=1)
    true = (better <= min(count / _RANK_DIVISOR, _RANK_PER_ROOT * np.sqrt(count))) == (description.sign > 0)
    return float(true[members].mean() - true[~members].mean())


def _is_visible(description: EmbeddedHypothesis, members: Bools, embeddings: Floats) -> bool:
    """Return whether the words clearly separate the two sides, or beat the neutral sentence on their side alone."""
    # Where no phrase fits, one still ranks first: the loops of an 8 are more like a chain than a 1 is.
    scores, shown = embeddings @ description.direction, members == (description.sign > 0)
    over_neutral = embeddings @ (description.contenders[0] - description.contenders[-1])
    apart = scores[members].mean() - scores[~members].mean() >= _MIN_COSINE_GAP
    return bool(apart or over_neutral[shown].mean() > 0 > over_neutral[~shown].mean())


def _where_colours_differ(members: Bools, examples: Examples) -> str:
    """Return the region whose colour best predicts membership. An encoder confuses a red boot with a boot on red."""

    def explained(region: str) -> float:
        colours = centre_within(examples.observed.properties[region], examples.strata)
        covariance = colours.T @ members
        gram = colours.T @ colours + len(members) * _FAINTEST_COLOUR**2 * np.eye(3)
        return float(covariance @ np.linalg.solve(gram, covariance))

    return max(("centre", "edge"), key=explained)


def _test(
    description: EmbeddedHypothesis | None, one: Candidate, sample: Sample, rng: np.random.Generator, *, as_cause: bool
) -> tuple[float, bool] | None:
    """Return the p-value that the words go with the slice (and, `as_cause`, its margins), and whether they fit it."""
    if description is None:
        return None
    sample = sample.of(one.label)
    examples, strata, members = sample.examples, sample.examples.strata, one.rule.holds(sample.examples.observed)
    if min(members.sum(), (~members).sum()) < MIN_MEMBERS:
        return 1.0, False
    scores = sample.embeddings @ description.direction
    slice_p = association_p(scores, members, strata, examples.groups, rng)
    ranks = ranks_within(scores, strata)
    auroc = 0.5 + ranks[members].mean() - ranks[~members].mean()  # in one class, the area under the ROC curve
    fits = auroc >= _MIN_AUROC and name_fit(description, members, sample) >= _MIN_FIT_TO_VERIFY
    return max(_margin_p(scores, examples, rng) if as_cause else 0.0, slice_p), bool(fits)


def _margin_p(scores: Floats, examples: Examples, rng: np.random.Generator) -> float:
    """Return the p-value that margins fall as the scores rise. Across classes, the strongest class is left out."""
    if len(np.unique(examples.strata)) > 1:
        covariance = np.bincount(examples.strata, centre_within(scores, examples.strata) * -examples.margins)
        others = np.flatnonzero(examples.strata != np.argmax(covariance))
        scores, examples = scores[others], examples.take(others)
    return association_p(scores, -examples.margins, examples.strata, examples.groups, rng)
