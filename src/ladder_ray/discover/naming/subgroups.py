"""Naming slices that were found without words: subgroups, and the slices of the baseline finders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import EmbeddedHypothesis, from_sentences
from ladder_ray.core.slices import Candidate, Explanation
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.selection import HypothesisSelector
from ladder_ray.discover.naming.verification import MIN_MEMBERS


def name_subgroups(subgroups: Sequence[Candidate], label: int, sample: Sample, phrases: PhraseBank) -> list[Candidate]:
    """Give each tested subgroup of one class the phrase that fits it best, if any. A VLM's words are tried first."""
    sample = sample.of(label)
    if len(sample.examples) < 2 * MIN_MEMBERS or not any(one.tested for one in subgroups):
        return list(subgroups)
    known = phrases.all_for(label)
    selector = HypothesisSelector(sample, phrases)
    scores = selector.scores(known)

    def named(subgroup: Candidate) -> Candidate:
        members, explanation = subgroup.rule.holds(sample.examples.observed), subgroup.explanation
        from_vlm = [explanation.description.hypothesis] if explanation and explanation.description else []
        best = selector.describe(members, from_vlm, selector.scores(from_vlm))
        if best is None or best.sign < 0:
            best = selector.describe(members, known, scores)
        return replace(subgroup, description=best, clause=best.clause) if best else subgroup

    return [named(one) if one.tested else one for one in subgroups]


def embed_explanations(explanations: Sequence[Explanation], label: int, phrases: PhraseBank) -> list[Explanation]:
    """Embed each explanation for its test, unless it only names a class or was given for two subgroups."""
    counts = Counter(one.difference for one in explanations)
    stated = phrases.beyond_classes(from_sentences(sorted(counts)), label)
    embedded = {one.phrase: EmbeddedHypothesis.of(one, 1, phrases.encoder) for one in stated if counts[one.phrase] == 1}
    return [replace(one, description=embedded.get(one.difference)) for one in explanations]
