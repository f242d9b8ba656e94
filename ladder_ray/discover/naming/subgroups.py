"""Naming slices that were found without words: subgroups, and the slices of the baseline finders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, from_sentences
from ladder_ray.core.slices import Explanation, Finding
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.verification import Readings


def name_subgroups(findings: Sequence[Finding], sample: Sample, phrases: PhraseBank, rate: float) -> list[Finding]:
    """Give each confirmed subgroup the phrase that names it, if one does, and test what a VLM said of any subgroup.

    The VLM's words are tried first. The chance of a false name among all the subgroups is held to `rate`.
    """
    tried = [
        bool(one.status == "confirmed" or one.candidate.explanation or one.candidate.description) for one in findings
    ]
    if not any(tried):
        return list(findings)
    readings, rate = Readings.of(phrases.fixed(sample), sample, phrases), rate / sum(tried)

    def named(finding: Finding) -> Finding:
        candidate, told = finding.candidate, finding.candidate.explanation
        rows = np.flatnonzero(sample.examples.labels == candidate.label)
        own = sample.take(rows)
        members = candidate.rule.holds(own.examples.observed)
        said = [one.hypothesis for one in (told and told.description, candidate.description) if one]
        best = Readings.of(said, own, phrases).describe(members, rate) if len(rows) else None
        verified = bool(best and told and told.description)
        best = best or readings.take(rows).describe(members, rate)
        if not (best and phrases.beyond_classes([best.hypothesis], candidate.label)):
            return replace(finding, candidate=replace(candidate, description=None))
        candidate = replace(candidate, description=best, clause=best.clause)
        return replace(finding, candidate=candidate, explanation_verified=verified)

    return [named(one) if wanted else one for one, wanted in zip(findings, tried, strict=True)]


def embed_explanations(explanations: Sequence[Explanation], label: int, phrases: PhraseBank) -> list[Explanation]:
    """Embed each explanation for its test, unless it only names a class or was given for two subgroups."""
    counts = Counter(one.difference for one in explanations)
    stated = phrases.beyond_classes(from_sentences(sorted(counts)), label)
    embedded = {one.phrase: EmbeddedHypothesis.of(one, phrases) for one in stated if counts[one.phrase] == 1}
    return [replace(one, description=embedded.get(one.difference)) for one in explanations]
