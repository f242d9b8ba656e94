from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ladder_ray.core.heads import margins
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.scorers import (
    Both,
    Cell,
    Column,
    EmbeddingProbe,
    Linear,
    Mark,
    Measure,
    Observed,
    Partition,
    Scorer,
    score_all,
)
from ladder_ray.core.terms import Directions

RNG = np.random.default_rng(0)
PROBE = EmbeddingProbe(encoder="some/encoder", resolution=224, weights=RNG.normal(size=4), bias=0.1)
MARK = Mark(view="tone", columns="0 5", weights=RNG.normal(size=2))
OBSERVED = Observed(
    RNG.normal(size=(40, 3)),
    by_name(RNG.normal(size=(40, MEASURES))),
    {"age": np.r_[np.nan, RNG.normal(50, 10, 39)], "site": RNG.choice(np.array(["a", "b", ""], object), 40)},
    (RNG.normal(size=(40, 2)),),
    {PROBE.key: RNG.normal(size=40), MARK.key: RNG.normal(size=40)},
)
WITH_SURROGATES = Partition.linear(RNG.normal(size=(3, 5)), np.zeros(3), with_surrogates=True)
OF_TERMS = Partition.of_terms([Directions(np.zeros(3), np.ones(3), np.eye(3))], np.zeros(3))
SINGLE = {
    "measure": Measure(measure="brightness", under=0.2),
    "number": Column(column="age", over=50),
    "category": Column(column="site", equals="a"),
    "missing category": Column(column="site", differs_from=""),
    "features": Linear(weights=RNG.normal(size=3)),
    "raised": Linear(weights=RNG.normal(size=3)).raised(0.3),
    "measures": Linear(kind="measures", weights=RNG.normal(size=MEASURES), bias=0.2),
    "embedding": PROBE,
    "mark": MARK,
    "cell": Cell(partition=WITH_SURROGATES, index=1),
    "cell of terms": Cell(partition=OF_TERMS, index=0, sign=-1, threshold=0.25),
}
EVERY = {**SINGLE, "both": Both(first=SINGLE["cell"], second=SINGLE["category"])}


def test_every_kind_of_scorer_has_an_example():
    union, _ = get_args(Scorer)
    assert {type(scorer) for scorer in EVERY.values()} == set(get_args(union))


@pytest.mark.parametrize("scorer", EVERY.values(), ids=EVERY)
def test_it_comes_back_from_json_with_the_same_key_and_scores(scorer):
    codec = TypeAdapter(Scorer)
    again = codec.validate_json(codec.dump_json(scorer))
    assert (type(again), again.key) == (type(scorer), scorer.key)
    np.testing.assert_array_equal(again(OBSERVED), scorer(OBSERVED))


@pytest.mark.parametrize("scorer", SINGLE.values(), ids=SINGLE)
def test_its_opposite_holds_the_other_images_and_is_its_own_inverse(scorer):
    opposite = scorer.opposite()
    assert 0 < scorer.holds(OBSERVED).sum() < 40
    np.testing.assert_array_equal(opposite(OBSERVED), -scorer(OBSERVED))
    assert opposite.key != scorer.key
    assert opposite.opposite().key == scorer.key


def test_an_image_with_no_value_is_on_neither_side():
    older = SINGLE["number"]
    assert np.flatnonzero(older.holds(OBSERVED) == older.opposite().holds(OBSERVED)).tolist() == [0]


@given(st.integers(0, 1000), st.sets(st.integers(0, 6)))
def test_scores_that_share_a_partition_are_those_of_each_scorer_alone(seed, chosen):
    rng = np.random.default_rng(seed)
    observed = Observed(rng.integers(-2, 3, (30, 3)) * 1.0)  # whole numbers, so that cells tie
    weight = rng.integers(-2, 3, (4, 3)) * 1.0
    partition, mirrored = Partition.linear(weight, np.zeros(4)), Partition.linear(-weight, np.zeros(4))
    logits = observed.features @ weight.T
    cases = [(Cell(partition=partition, index=cell), margins(logits, np.full(30, cell))) for cell in range(4)]
    cases.append((Linear(weights=weight[0], bias=-1), logits[:, 0] - 1))
    for threshold in (0, -1):
        lead = margins(-logits, np.zeros(30, int))
        cases.append((Cell(partition=mirrored, index=0, threshold=threshold), lead - threshold))
    cases = [cases[place] for place in chosen]
    together = score_all([scorer for scorer, _ in cases], observed)
    for (scorer, expected), scores in zip(cases, together, strict=True):
        np.testing.assert_array_equal(scores, expected)
        np.testing.assert_array_equal(scorer(observed), expected)
