"""From findings to repaired heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, unit
from ladder_ray.core.errors import WorseRepairError
from ladder_ray.core.hypotheses import Hypothesis, Wording, plain_sentence
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.rules import Observed, Rule
from ladder_ray.core.settings import BaselineName
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import folds
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.models.backbone import Backbone
from ladder_ray.pipeline.discovery import Discovery, project
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.grouping import attributes_of
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.repairs.baseline_heads import BaselineHead
from ladder_ray.repairs.baselines import BASELINES
from ladder_ray.repairs.fisher import Layer
from ladder_ray.repairs.methods import Repaired, repair
from ladder_ray.repairs.training import Cue, Training
from ladder_ray.store.shards import Shards
from ladder_ray.store.stages import Stage

_FOLDS, _FEW_FOLDS = 5, 2
_LARGE_FIT = 10**10  # rows x classes x features
_MOST_CUES = 200
_CLEARLY = 2  # standard errors
_SAME_MEANING = 0.5  # cosine


@dataclass(frozen=True)
class RepairedModel:
    repaired: Repaired
    backbone: Backbone | None
    shards: Shards  # its features
    rules: tuple[Rule, ...]  # each finding's, for those features
    layers: tuple[Layer, ...] = ()


def with_new_heads(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> RepairedModel:
    settings, rng = inputs.settings, inputs.rng("repair")
    method = "auto" if settings.repair.method == "lora" else settings.repair.method  # LoRA has found nothing to work on
    rows, baseline, key = rows_to_learn(inputs, extracted, discovery, rng), None, list[object]()
    if method in BASELINES:
        attributes, grouped = attributes_of(inputs, [(extracted, rows)], discovery.findings)
        name = cast(BaselineName, method)
        baseline = BaselineHead(name, settings.baseline, settings.head.descent, settings.seed, attributes, grouped)
        key = [*vars(baseline).values()]

    def compute() -> Repaired:
        training = training_of(inputs, extracted, discovery, rows, rng)
        _ = training.surprise  # here, or workers that rounded differently might choose different attributes
        return inputs.fit(partial(repair, method, training, baseline=baseline), training.features.size)

    with inputs.progress.stage("repair", "Repairing"):
        repaired = Stage(inputs.run.stages, "repair", Repaired, discovery.key, settings.repair, key).load_or(compute)
    # Ladder's own heads may trade a little for their slices. A baseline has no such aim, so it gets no such room.
    if method != "auto" and repaired.lead < (0 if baseline else -_CLEARLY) and not settings.repair.allow_worse:
        raise worse(method, repaired.considered[repaired.method], repaired.considered["none"])
    rules = tuple(finding.candidate.rule for finding in discovery.findings)
    return RepairedModel(repaired, inputs.classifier.backbone, extracted.shards, rules)


def worse(method: str, new: float, old: float) -> WorseRepairError:
    return WorseRepairError(
        f"The repair {method} was not used: on val images that it did not learn from, its balanced accuracy is "
        f"{new:.1%}, against the classifier's {old:.1%}. To have it all the same, set repair.allow_worse=true."
    )


def rows_to_learn(inputs: Inputs, extracted: Extracted, discovery: Discovery, rng: np.random.Generator) -> Ints:
    """Val or, if that is too large, a sample of it. Either holds the encoder's sample."""
    val, most = extracted.val, inputs.settings.repair.max_images
    weak = {one.candidate.label for one in discovery.findings if one.status == "confirmed"} - {None}
    chosen = uniform_sample(inputs.table.labels[val], most, rng, np.array(list(weak), int))
    return np.union1d(val[chosen], discovery.draw.sampled)


def training_of(
    inputs: Inputs, extracted: Extracted, discovery: Discovery, rows: Ints, rng: np.random.Generator
) -> Training:
    settings = inputs.settings.repair
    examples = extracted.examples(rows)
    held_up = _held_up(discovery.findings)
    maker = _CueMaker(inputs, discovery, rows, examples.observed)
    cues = [maker.from_finding(finding) for finding in held_up[:_MOST_CUES]]
    if settings.method == "slice":
        cues.insert(0, maker.from_phrase(str(settings.phrase).strip(), held_up))
    features, head = examples.observed.features, inputs.classifier.head
    dealt = folds(
        examples.labels, examples.groups, _FOLDS if len(rows) * head.weight.size < _LARGE_FIT else _FEW_FOLDS, rng
    )
    return Training(features, examples.labels, examples.groups, dealt, head, tuple(cues), settings.n, settings.hold)


def _held_up(findings: Sequence[Finding]) -> list[Finding]:
    """A subgroup is a region of one class's features. It gives an attribute only by a name that no other slice has."""
    standing = [one for one in findings if one.status != "rejected"]
    known = {(one.candidate.label, one.candidate.clause) for one in standing if not one.candidate.subgroup}
    return [
        one
        for one in standing
        if not one.candidate.subgroup
        or (one.name_verified and (one.candidate.label, one.candidate.clause) not in known)
    ]


class _CueMaker:
    def __init__(self, inputs: Inputs, discovery: Discovery, rows: Ints, observed: Observed) -> None:
        self._inputs, self._classes, self._observed = inputs, inputs.classifier.classes.names, observed
        self._sample, self._seen = discovery.sample, np.searchsorted(rows, discovery.draw.sampled)

    @cached_property
    def _projection(self) -> Projection:
        """Testing is over, so it may now learn from both halves."""
        return project(self._inputs, self._sample)

    def from_finding(self, finding: Finding) -> Cue:
        candidate, name = finding.candidate, finding.name(self._classes)
        standing = (finding.status == "confirmed", finding.kind == "shortcut")
        if candidate.wording is None:
            scores = candidate.rule.score(self._observed)
            return Cue(name, candidate.label, *standing, scores, None, scores, candidate.rule.needs == "column")
        weight = self._projection.fold(candidate.wording.sign * candidate.wording.direction)
        witnessed = self._witnessed(candidate.wording) if finding.name_verified else None
        return Cue(name, candidate.label, *standing, self._observed.features @ weight, weight, witnessed)

    def from_phrase(self, phrase: str, findings: list[Finding]) -> Cue:
        """Equation 3: the hypothesis closest to the phrase. If none is close, the phrase is the hypothesis."""
        assert self._inputs.encoder, "the settings refuse a phrase without one"
        texts = self._inputs.encoder.texts
        own = Wording.of(Hypothesis(phrase, phrase, phrase, (phrase,), (plain_sentence(None),)), 1, texts)
        closeness = [_closeness(own, finding.candidate.wording, texts) for finding in findings]
        if max(closeness, default=0) >= _SAME_MEANING:
            return self.from_finding(findings[int(np.argmax(closeness))])
        weight = self._projection.fold(own.direction)
        return Cue(f'"{phrase}"', None, False, False, self._observed.features @ weight, weight, self._witnessed(own))

    def _witnessed(self, wording: Wording) -> Floats:
        witnessed = np.full(len(self._observed.features), np.nan)
        witnessed[self._seen] = self._sample.embeddings @ wording.direction
        return witnessed


def _closeness(phrase: Wording, wording: Wording | None, encoder: TextEmbedder) -> float:
    """The cosine once the hypothesis's rivals are taken from both. A balanced set is the same for either sign."""
    if wording is None:
        return 0.0
    centre = encoder.embed_texts(wording.hypothesis.rivals).mean(axis=0)
    return abs(float(unit(phrase.contenders[0] - centre) @ wording.direction))
