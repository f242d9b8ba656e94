"""The naming step. A slice that has no words, or only words for what it lacks, is offered to the encoder."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.hypotheses import EmbeddedHypothesis, from_sentences
from ladder_ray.core.slices import Attribute, Explanation, Slice
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Name, Readings
from ladder_ray.discover.val import Words

_MOST_LOOKED_AT = 40  # slices of which more members are embedded, which bounds the time


def with_names(causes: Sequence[Cause], words: Words | None) -> list[Cause]:
    offered = {part.key: part for cause in causes for part in (cause, *cause.findings) if _needs_a_name(part, cause)}
    if not (words and words.can_read and offered):
        return list(causes)
    weak = [cause for cause in causes if cause.weak and cause.attribute.is_of_one_class]
    namer = _Namer(words, sorted(weak, key=lambda cause: -cause.excess_errors)[:_MOST_LOOKED_AT])
    names: dict[str, Attribute] = {}

    def attribute_of(part: Slice, cause: Cause) -> Attribute:
        if part.key in offered and part.key not in names:
            names[part.key] = namer.named(part, cause)
        return names.get(part.key, part.attribute)

    def named(cause: Cause) -> Cause:
        findings = (replace(finding, attribute=attribute_of(finding, cause)) for finding in cause.findings)
        return replace(cause, attribute=attribute_of(cause, cause), findings=tuple(findings))

    return list(map(named, causes))


def _needs_a_name(part: Slice, cause: Cause) -> bool:
    attribute = part.attribute
    if attribute.is_of_one_class:
        return bool(cause.weak or attribute.explanation or attribute.description)
    if cause.is_confounder:
        return part is cause and not attribute.clause
    return attribute.is_a_lack or not attribute.clause


class _Namer:
    def __init__(self, words: Words, looked_at: Sequence[Slice]) -> None:
        self._words, self._sample, self._readings = words, words.sample, words.readings
        if looked_at and words.with_members and (words.bank.nouns or words.readings.hypotheses):
            self._sample = words.with_members(looked_at)
            self._readings = Readings.of(words.readings.hypotheses, self._sample, words.bank)

    def named(self, part: Slice, cause: Cause) -> Attribute:
        """Words that came with a subgroup, from a VLM or a finder, are tried before any others."""
        words, examples, attribute, explanation = (
            self._words,
            self._sample.examples,
            part.attribute,
            part.attribute.explanation,
        )
        members = part.holds(examples)
        # Images that were embedded for another slice would not stand for the rest of the class.
        is_first = np.arange(len(members)) < len(words.sample.weights)
        rows = np.flatnonzero(part.scope(examples) & (is_first | (members & attribute.is_of_one_class)))
        sample, members, families = self._sample.take(rows), members[rows], [self._readings.take(rows)]
        if attribute.is_of_one_class and words.bank.nouns and part.label in words.sample.examples.labels:
            assert part.label is not None
            families.append(words.nouns_of(part.label).readings(sample, words.kinds_of(part.label)))
        offered = None
        if attribute.subgroup and len(rows):
            claims = filter(None, (explanation.description if explanation else None, attribute.description))
            claimed = Readings.of([claim.hypothesis for claim in claims], sample, words.bank)
            offered = self._best(claimed.names(members, words.rate), part)
        rate = words.rate / len(families)
        best = offered or self._best((name for family in families for name in family.names(members, rate)), part)
        if best and not cause.is_confounder:  # whose edit would have named it, if the words were all of it
            if offered and explanation and explanation.description:
                explanation = replace(explanation, verified=True)
            description = best if attribute.is_of_one_class else attribute.description
            return replace(attribute, clause=best.clause, description=description, explanation=explanation)
        lacked = attribute.description.hypothesis if attribute.description and attribute.is_a_lack else None
        if lacked and not attribute.subgroup and (lacked.names_a_lack or cause.opposed):
            return attribute
        guesses = families[-1].guesses(members)  # among hundreds of phrases, one comes near by chance
        guess = self._best((name for name in guesses if name.description.hypothesis not in words.bank.corpus), part)
        return replace(attribute, clause="", guess=guess.clause if guess else "")

    def _best(self, names: Iterable[Name], part: Slice) -> EmbeddedHypothesis | None:
        bank = self._words.bank
        fitting = (name for name in names if bank.beyond_classes([name.description.hypothesis], part.label))
        best = max(fitting, key=lambda name: name.merit, default=None)
        return best and best.description


def embed_explanations(explanations: Sequence[Explanation], label: int, bank: PhraseBank) -> list[Explanation]:
    """Embed each explanation for its test, unless it only names a class or was given for two subgroups."""
    counts = Counter(explanation.difference for explanation in explanations)
    stated = bank.beyond_classes(from_sentences(sorted(counts)), label)
    embedded = {claim.phrase: EmbeddedHypothesis.of(claim, bank) for claim in stated if counts[claim.phrase] == 1}
    return [replace(explanation, description=embedded.get(explanation.difference)) for explanation in explanations]
