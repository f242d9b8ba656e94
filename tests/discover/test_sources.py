"""What the sources propose, in the planted world."""

import numpy as np
from helpers import ArrayClasses
from planted import CLASSES, PLACES, VOCABULARY, bank_of, out_of_place, words_of, world

from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Slice
from ladder_ray.discover.causes import propose
from ladder_ray.discover.val import Val


def attributes_in(seed):
    """By source and definition, each attribute with the threshold that this draw of the images gives it."""
    sample = world(np.random.default_rng(seed), out_of_place, size=200)
    examples = sample.examples
    val = Val(ArrayClasses(examples), CLASSES, Settings(), words_of(sample, bank_of(VOCABULARY[: len(PLACES)])))
    testable = [proposal for proposal in propose(val) if proposal.is_testable(examples)]
    cuts = filter(None, (proposal.cut(examples, -examples.margins) for proposal in testable))
    return {(cut.attribute.source, cut.attribute.definition): cut.attribute for cut in cuts}


def test_an_attributes_key_does_not_change_with_its_threshold_or_its_side():
    first, second = attributes_in(0), attributes_in(1)
    for name in (("property", "brightness"), ("vocabulary", "in sea")):
        variants = [first[name], second[name], first[name].opposite()]
        assert len({attribute.key for attribute in variants}) == 1
        assert len({Slice(attribute, 0).key for attribute in variants}) == 3
    assert len({attribute.key for attribute in first.values()}) == len(first)
