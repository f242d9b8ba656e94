"""The naming step. A slice that has no words, or only words for what it lacks, is offered to the encoder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.hypotheses import EmbeddedHypothesis, from_sentences
from ladder_ray.core.slices import Attribute, Explanation, Slice
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.val import Words


def with_names(causes: Sequence[Cause], words: Words | None, rate: float) -> list[Cause]:
    """The chance of a false name, among all that are offered, is held to `rate`."""
    offered = {part.key for cause in causes for part in (cause, *cause.findings) if _needs_a_name(part, cause)}
    if not (words and offered):
        return list(causes)
    names: dict[str, Attribute] = {}

    def attribute_of(part: Slice, cause: Cause) -> Attribute:
        if part.key not in offered:
            return part.attribute
        if part.key not in names:
            names[part.key] = _named(part, words, rate / len(offered), opposed=cause.opposed)
        return names[part.key]

    def named(cause: Cause) -> Cause:
        findings = (replace(finding, attribute=attribute_of(finding, cause)) for finding in cause.findings)
        return replace(cause, attribute=attribute_of(cause, cause), findings=tuple(findings))

    return list(map(named, causes))


def _needs_a_name(part: Slice, cause: Cause) -> bool:
    attribute = part.attribute
    if attribute.subgroup:
        return bool(cause.weak or attribute.explanation or attribute.description)
    return attribute.is_a_lack


def _named(part: Slice, words: Words, rate: float, *, opposed: bool) -> Attribute:
    """Words that came with a subgroup, from a VLM or a finder, are tried before the vocabulary and the corpus."""
    attribute, explanation = part.attribute, part.attribute.explanation
    rows = np.flatnonzero(part.scope(words.sample.examples))
    sample = words.sample.take(rows)
    members, offered = attribute.scorer.holds(sample.examples.observed), None
    if attribute.subgroup and len(rows):
        claims = filter(None, (explanation.description if explanation else None, attribute.description))
        offered = Readings.of([claim.hypothesis for claim in claims], sample, words.bank).describe(members, rate)
    best = offered or words.readings.take(rows).describe(members, rate)
    if not (best and words.bank.beyond_classes([best.hypothesis], part.label)):
        return attribute if _lack_is_a_name(attribute, opposed=opposed) else replace(attribute, clause="")
    if not attribute.subgroup:
        return replace(attribute, clause=best.clause)
    if offered and explanation and explanation.description:
        explanation = replace(explanation, verified=True)
    return replace(attribute, clause=best.clause, description=best, explanation=explanation)


def _lack_is_a_name(attribute: Attribute, *, opposed: bool) -> bool:
    """An encoder takes a class's own parts for everyday things, as it takes poles for wires.

    So the lack of one is no name, unless the pixels bear it out or the thing itself hurts another class.
    """
    is_a_colour = attribute.description and attribute.description.hypothesis.region
    return bool(attribute.source != "vocabulary" or is_a_colour or opposed)


def embed_explanations(explanations: Sequence[Explanation], label: int, bank: PhraseBank) -> list[Explanation]:
    """Embed each explanation for its test, unless it only names a class or was given for two subgroups."""
    counts = Counter(explanation.difference for explanation in explanations)
    stated = bank.beyond_classes(from_sentences(sorted(counts)), label)
    embedded = {claim.phrase: EmbeddedHypothesis.of(claim, bank) for claim in stated if counts[claim.phrase] == 1}
    return [replace(explanation, description=embedded.get(explanation.difference)) for explanation in explanations]
