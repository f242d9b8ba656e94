"""Whether a slice's name is right, by the encoder's own scores on the testing half.

Projected scores are made of the classifier's features, so they follow its margins whatever the words.
"""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within
from ladder_ray.core.examples import Examples, Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.core.statistics import association_p, q_values, ranks_within

FEWEST_MEMBERS = 4
_LEAST_AGREEMENT = 0.75  # the chance that a member outscores another image of its class
_LEAST_TRUTH = 0.4
_CLEAR_DIFFERENCE = 0.035  # in cosine
_FAINTEST_COLOUR = 0.03  # of the full range


def verify_names(candidates: Sequence[Candidate], sample: Sample, rate: float, rng: np.random.Generator) -> list[bool]:
    """The name of a measured property or a column is true by construction."""
    passed = _passed([(one.description, one) for one in candidates], sample, rate, rng, as_cause=True)
    return [named or one.rule.needs in ("pixels", "column") for one, named in zip(candidates, passed, strict=True)]


def verify_explanations(
    candidates: Sequence[Candidate], sample: Sample, rate: float, rng: np.random.Generator
) -> list[bool]:
    """An explanation claims less than a name: only that its words set the subgroup's images apart."""
    claims = [(one.explanation.description if one.explanation else None, one) for one in candidates]
    return _passed(claims, sample, rate, rng, as_cause=False)


def _passed(
    claims: Sequence[tuple[EmbeddedHypothesis | None, Candidate]],
    sample: Sample,
    rate: float,
    rng: np.random.Generator,
    *,
    as_cause: bool,
) -> list[bool]:
    tests = {
        at: _test(description, candidate.rule, sample.of(candidate.label), rng, as_cause)
        for at, (description, candidate) in enumerate(claims)
        if description
    }
    adjusted = dict(zip(tests, q_values([p for p, _ in tests.values()]), strict=True))
    return [at in tests and adjusted[at] <= rate and tests[at][1] for at in range(len(claims))]


def truth(description: EmbeddedHypothesis, members: Bools, sample: Sample) -> float:
    """The share of the members that the name describes, less the share of the rest; 1 if that cannot be told."""
    if (
        description.hypothesis.region
        and _where_colours_differ(members, sample.examples) != description.hypothesis.region
    ):
        return 0.0
    if not _is_seen(description, members, sample.embeddings):
        return 0.0
    true = description.is_true_of(sample.embeddings)
    return 1.0 if true is None else float(true[members].mean() - true[~members].mean())


def _is_seen(description: EmbeddedHypothesis, members: Bools, embeddings: Floats) -> bool:
    """Where no phrase fits, one still fits least badly: the loops of an 8 are more like a chain than a 1 is.

    So the words must set the two sides clearly apart, or beat the bare sentence on their own side and only there.
    """
    own, shown = embeddings @ description.direction, members == (description.sign > 0)
    over_bare = embeddings @ (description.contenders[0] - description.contenders[-1])
    apart = own[members].mean() - own[~members].mean() >= _CLEAR_DIFFERENCE
    return bool(apart or over_bare[shown].mean() > 0 > over_bare[~shown].mean())


def _where_colours_differ(members: Bools, examples: Examples) -> str:
    """To an encoder a red boot and a boot on red are much alike. The pixels can tell."""

    def explained(region: str) -> float:
        colours = centre_within(examples.observed.properties[region], examples.strata)
        link = colours.T @ members
        return float(link @ np.linalg.solve(colours.T @ colours + len(members) * _FAINTEST_COLOUR**2 * np.eye(3), link))

    return max(("centre", "edge"), key=explained)


def _test(
    description: EmbeddedHypothesis, rule: Rule, sample: Sample, rng: np.random.Generator, as_cause: bool
) -> tuple[float, bool]:
    """The p-value that the words follow the slice and, as its cause, the margin; and whether they fit it closely."""
    examples = sample.examples
    strata, members = examples.strata, rule.holds(examples.observed)
    if min(members.sum(), (~members).sum()) < FEWEST_MEMBERS:
        return 1.0, False
    own = sample.embeddings @ description.direction
    follows_slice = association_p(own, members, strata, examples.groups, rng)
    ranks = ranks_within(own, strata)
    agreement = 0.5 + ranks[members].mean() - ranks[~members].mean()  # in one class, the area under the ROC curve
    fits = agreement >= _LEAST_AGREEMENT and truth(description, members, sample) >= _LEAST_TRUTH
    return max(_follows_margin(own, examples, rng) if as_cause else 0.0, follows_slice), bool(fits)


def _follows_margin(own: Floats, examples: Examples, rng: np.random.Generator) -> float:
    """A name that spans classes must hold without the class where it holds best."""
    if len(np.unique(examples.strata)) > 1:
        pull = np.bincount(examples.strata, centre_within(own, examples.strata) * -examples.margins)
        others = np.flatnonzero(examples.strata != np.argmax(pull))
        own, examples = own[others], examples.take(others)
    return association_p(own, -examples.margins, examples.strata, examples.groups, rng)
