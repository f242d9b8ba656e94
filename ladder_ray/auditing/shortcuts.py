"""Stage: decide which causes are shortcuts, which are all that a repair removes unless the user says otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.auditing.records import AuxiliaryModels, Discovery, TaskData
from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads, margins
from ladder_ray.core.scorers import Column
from ladder_ray.core.slices import Evidence
from ladder_ray.core.splits import random_stream
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.sampling import thinned, uniform_sample
from ladder_ray.discover.shortcuts import Pattern, learnt_within_sides, told_against_the_pattern, told_within_sides

_MOST_IMAGES = 5000  # of val, in equal shares for the classes


def weigh_evidence(data: TaskData, discovery: Discovery, models: AuxiliaryModels, seed: int) -> Discovery:
    """For each cause that gives a class away and misleads, look for evidence that the class can be told without it."""
    if not any(cause.tells for cause in discovery.causes):
        return discovery
    features, rng, by_name = data.features, random_stream(seed, "shortcuts"), None
    examples = features.examples(features.val[uniform_sample(features.table.labels[features.val], _MOST_IMAGES, rng)])
    if models.encoder and not models.knows_concepts:
        by_name = data.sample.embeddings @ models.phrase_bank(data.task.classes).class_embeddings.T
    uniform = thinned(data.sample.examples.labels, data.sample.weights, rng)
    witnesses = _Witnesses(examples, features.head, data.sample.examples, uniform, by_name, rng)
    causes = sorted(map(witnesses.weighed, discovery.causes), key=_rank)
    return replace(
        discovery.with_causes(causes, [(cause.misleads, cause.evidence) for cause in causes]), by_name=by_name
    )


def _rank(cause: Cause) -> tuple[bool, bool]:
    """A confounder that is used comes first, and then a shortcut. Val follows their pattern, so it has few errors."""
    return not (cause.used and cause.is_confounder), not (cause.evidence and cause.weak)


@dataclass(frozen=True)
class _Witnesses:
    """Those that may know the classes by something other than an attribute."""

    examples: Examples
    head: Heads
    sampled: Examples  # those that the encoder has seen
    uniform: Ints  # places in those that make a uniform sample of each class
    by_name: Floats | None  # (sample, classes): the encoder's similarity to each class's name
    rng: np.random.Generator

    def weighed(self, cause: Cause) -> Cause:
        if cause.tells is None:
            return cause
        pattern = Pattern.of(cause.attribute.scorer, cause.tells.label, self.examples)
        if not (cause.opposed or cause.used or (cause.weak and pattern.misleads(self.examples))):
            return cause
        if evidence := self._evidence(cause, cause.tells.label, pattern):
            return replace(cause, misleads=True, evidence=evidence)
        findings = (
            replace(part, kind="weak", helps=()) if part.kind == "shortcut" else part for part in cause.findings
        )
        return replace(cause, misleads=True, findings=tuple(findings))

    def _evidence(self, cause: Cause, label: int, pattern: Pattern) -> Evidence | None:
        scorer = cause.attribute.scorer
        is_mark = bool(cause.trial and cause.used and cause.trial.edit.is_at_the_edge)
        is_clear = bool(cause.confounder and cause.confounder.is_clear)
        is_distinct = pattern.has_two_kinds() and (cause.is_confounder or not pattern.may_entail_a_class())
        is_exact = is_mark or is_clear or isinstance(scorer, Column) or is_distinct
        if self.by_name is not None:
            sampled, scores = Pattern.of(scorer, label, self.sampled), _for(label, self.by_name)
            if told_against_the_pattern(sampled, scores) or (is_exact and told_within_sides(sampled, scores)):
                return "encoder"
        if (log_odds := cause.attribute.log_odds) is not None:  # the encoder measures it well, and the scorer need not
            amounts, uniform = log_odds[self.uniform], self.sampled.take(self.uniform)
            seen = Pattern(amounts, amounts > 0, uniform.labels == label, uniform.groups)
            if told_within_sides(seen, _for(label, self.head.logits(uniform.observed.features))):
                return "features"
        if is_exact and pattern.sides():
            own = _for(label, self.head.logits(self.examples.observed.features))
            learnt = learnt_within_sides(pattern, self.examples.observed.features, self.rng)
            if any(told_within_sides(pattern, scores, barely=is_mark) for scores in (own, learnt)):
                return "features"
        return "mark" if is_mark else None


def _for(label: int, scores: Floats) -> Floats:
    """By how much a class leads the best of the others. (n, classes) -> (n,)"""
    return margins(scores, np.full(len(scores), label))
