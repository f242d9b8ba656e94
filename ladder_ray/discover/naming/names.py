"""The naming step. A slice that has no words, or only words for what it lacks, is offered to the encoder."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.hypotheses import EmbeddedHypothesis, from_sentences
from ladder_ray.core.slices import Attribute, Explanation, Slice
from ladder_ray.core.thresholds import THRESHOLDS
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
            self._readings = Readings.of_bank(words.readings.hypotheses, self._sample, words.bank)

    def named(self, part: Slice, cause: Cause) -> Attribute:
        """Words that came with a subgroup, from a VLM or a finder, are tried before any others."""
        attribute, rows, rate = part.attribute, self._rows(part), self._words.rate
        members = part.holds(self._sample.examples)[rows]
        if (
            attribute.subgroup
            and len(rows)
            and (best := self._best(self._claims(part, rows).names(members, rate), part))
        ):
            explanation = attribute.explanation
            if explanation and explanation.description:
                explanation = replace(explanation, verified=True)
            return replace(attribute, clause=best.clause, description=best, explanation=explanation)
        families = list(self._families(part, rows))
        # A kind began as a word, as a phrase's slice does, so its name is held to the same fit.
        min_fit = THRESHOLDS.min_fit if attribute.source == "kinds" else THRESHOLDS.min_fit_of_the_best
        names = (name for family in families for name in family.names(members, rate / len(families), min_fit))
        lacked = attribute.description.hypothesis if attribute.description and attribute.is_a_lack else None
        if lacked and not attribute.subgroup:  # what is there in its place is one of its rivals
            names = (name for name in names if name.description.hypothesis.rivals == lacked.rivals)
        # A confounder's edit would have named it, if words were all of it.
        if not cause.is_confounder and (best := self._best(names, part)):
            description = best if attribute.is_of_one_class else attribute.description
            return replace(attribute, clause=best.clause, description=description)
        if lacked and not attribute.subgroup and (lacked.names_a_lack or cause.opposed):
            return attribute
        guesses = families[-1].guesses(members)  # of nouns if there are any, since some phrase comes near by chance
        guess = self._best(
            (name for name in guesses if name.description.hypothesis not in self._words.bank.corpus), part
        )
        return replace(attribute, clause="", guess=guess.clause if guess else "")

    def _rows(self, part: Slice) -> Ints:
        """Its class's images in the sample. Those that were added for another slice would not stand for the rest."""
        examples = self._sample.examples
        counts = np.arange(len(examples)) < len(self._words.sample.weights)
        if part.attribute.is_of_one_class:
            counts |= part.holds(examples)
        return np.flatnonzero(part.scope(examples) & counts)

    def _claims(self, part: Slice, rows: Ints) -> Readings:
        explanation = part.attribute.explanation
        claims = filter(None, (explanation.description if explanation else None, part.attribute.description))
        return Readings.of([claim.hypothesis for claim in claims], self._sample.take(rows), self._words.bank)

    def _families(self, part: Slice, rows: Ints) -> Iterator[Readings]:
        """The phrases, unless it is a kind, and then its class's nouns."""
        words, label = self._words, part.label
        if part.attribute.source != "kinds":
            yield self._readings.take(rows)
        if (
            part.attribute.is_of_one_class
            and words.bank.nouns
            and label is not None
            and label in words.sample.examples.labels
        ):
            sample = self._sample.take(rows)
            members = sample.take(np.flatnonzero(part.holds(sample.examples)))
            yield words.nouns_of(label).readings(sample, members, words.kinds_of(label))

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
