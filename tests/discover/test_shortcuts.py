"""The evidence that a class can be told without an attribute, where the truth is known."""

import numpy as np
import pytest

from ladder_ray.discover.shortcuts import Pattern, learnt_within_sides, told_against_the_pattern, told_within_sides

COUNT = 1000


def shortcut(rng):
    """-> the pattern, and what an image shows of its class besides"""
    in_class = rng.random(COUNT) < 0.5
    amounts = 2 * (in_class ^ (rng.random(COUNT) < 0.06)) - 1 + 0.2 * rng.normal(size=COUNT)
    return Pattern(amounts, amounts > 0, in_class, None), 3 * in_class + rng.normal(size=COUNT)


def the_class_itself(rng):
    amounts = rng.choice([-1, 1], COUNT) + 0.35 * rng.normal(size=COUNT)
    in_class = amounts + 0.6 * rng.normal(size=COUNT) > 0
    return Pattern(amounts, amounts > 0, in_class, None), amounts + 0.1 * rng.normal(size=COUNT)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("world", "told"), [(shortcut, True), (the_class_itself, False)])
def test_each_kind_of_evidence_parts_a_shortcut_from_the_class_itself(world, told, seed):
    rng = np.random.default_rng(seed)
    pattern, shown = world(rng)
    features = np.c_[shown, 5 * pattern.amounts, rng.normal(size=(COUNT, 20))]
    assert told_against_the_pattern(pattern, shown) == told
    assert told_within_sides(pattern, shown) == told
    assert told_within_sides(pattern, learnt_within_sides(pattern, features, rng)) == told


@pytest.mark.parametrize("sign", [1, -1])
def test_a_judge_that_goes_by_the_attribute_either_way_is_no_evidence(sign):
    pattern, _ = shortcut(np.random.default_rng(0))
    assert not told_against_the_pattern(pattern, sign * pattern.amounts)


def test_a_few_images_that_break_the_pattern_are_no_evidence():
    in_class = np.arange(COUNT) % 2 == 1
    having = in_class ^ (np.arange(COUNT) < 6)
    pattern = Pattern(1.0 * having, having, in_class, None)
    assert not told_against_the_pattern(pattern, 1.0 * in_class)
    assert not told_within_sides(pattern, 1.0 * in_class)


def test_a_distinct_part_of_a_class_may_entail_it_though_the_rest_is_told_without_it():
    rng = np.random.default_rng(0)
    pattern, shown = shortcut(rng)
    white = pattern.in_class & (rng.random(COUNT) < 0.4)
    part = Pattern(2 * white - 1 + 0.2 * rng.normal(size=COUNT), white, pattern.in_class, None)
    assert (part.has_two_kinds(), told_within_sides(part, shown)) == (True, True)
    assert (part.may_entail_a_class(), pattern.may_entail_a_class()) == (True, False)
