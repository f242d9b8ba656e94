"""Stage: decide which causes are shortcuts, which are all that a repair removes unless the user says otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.auditing.records import AuxiliaryModels, Discovery, Output
from ladder_ray.core.arrays import Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import margins
from ladder_ray.core.slices import Evidence
from ladder_ray.core.splits import random_stream
from ladder_ray.discover.confounders.causes import CLEAR_VALLEY
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.discover.shortcuts import Pattern, learnt_within_sides, told_against_the_pattern, told_within_sides

_MOST_IMAGES = 5000  # of val, in equal shares for the classes


def weigh_evidence(output: Output, discovery: Discovery, models: AuxiliaryModels, seed: int) -> Discovery:
    """For each cause that gives a class away and misleads, look for evidence that the class can be told without it."""
    features, evidence = output.features, dict[int, Evidence | None]()
    telling = {place: cause.tells for place, cause in enumerate(discovery.causes) if cause.tells}
    if not telling:
        return discovery
    rng, val = random_stream(seed, "shortcuts"), features.val
    examples = features.examples(val[uniform_sample(features.table.labels[val], _MOST_IMAGES, rng)])
    by_name = None
    if models.encoder and not models.knows_concepts:
        by_name = discovery.sample.embeddings @ models.phrase_bank(output.classifier.classes).class_embeddings.T
    logits, sampled = features.head.logits(examples.observed.features), features.examples(discovery.halves.sampled)
    witnesses = _Witnesses(discovery, examples, logits, sampled, by_name, rng)
    for place, tells in telling.items():
        cause = discovery.causes[place]
        misleads = cause.weak(discovery.findings) and Pattern.of(cause.attribute.rule, tells.label, examples).misleads(
            examples
        )
        if cause.opposed or misleads or discovery.used(place):
            evidence[place] = witnesses.evidence(place, tells.label)
    unproven = {at for place, found in evidence.items() if found is None for at in discovery.causes[place].slices}
    findings = (
        replace(finding, kind="weak", helps=()) if at in unproven and finding.kind == "shortcut" else finding
        for at, finding in enumerate(discovery.findings)
    )
    key = digest(discovery.key, [*evidence.items()])
    return replace(discovery, key=key, findings=tuple(findings), evidence=evidence, by_name=by_name)


@dataclass(frozen=True)
class _Witnesses:
    """Those that may know the classes by something other than an attribute."""

    discovery: Discovery
    examples: Examples
    logits: Floats  # (n, classes): the classifier's, on the examples
    sampled: Examples  # those that the encoder has seen
    by_name: Floats | None  # (sample, classes): the encoder's similarity to each class's name
    rng: np.random.Generator

    def evidence(self, place: int, label: int) -> Evidence | None:
        cause, trial = self.discovery.causes[place], self.discovery.trials.get(place)
        rule = cause.attribute.rule
        pattern = Pattern.of(rule, label, self.examples)
        is_mark = bool(trial and trial.use.used and trial.edit.is_at_the_edge)
        is_exact = is_mark or rule.needs == "column" or self._is_clear(cause.confounder) or pattern.has_two_kinds()
        if self.by_name is not None:
            sampled, scores = Pattern.of(rule, label, self.sampled), _for(label, self.by_name)
            if told_against_the_pattern(sampled, scores) or (is_exact and told_within_sides(sampled, scores)):
                return "encoder"
        if is_exact and pattern.sides():
            learnt = learnt_within_sides(pattern, self.examples.observed.features, self.rng)
            if any(told_within_sides(pattern, scores, barely=is_mark) for scores in (_for(label, self.logits), learnt)):
                return "features"
        return "mark" if is_mark else None

    def _is_clear(self, confounder: int | None) -> bool:
        return confounder is not None and self.discovery.survey.confounders[confounder].valley <= CLEAR_VALLEY


def _for(label: int, scores: Floats) -> Floats:
    """By how much a class leads the best of the others. (n, classes) -> (n,)"""
    return margins(scores, np.full(len(scores), label))
