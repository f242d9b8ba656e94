"""From findings to repaired heads."""

from functools import partial

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, unit
from ladder_ray.core.hypotheses import Hypothesis, Wording, plain_sentence
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.rules import Observed
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import folds
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.pipeline.discovery import Discovery, project
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.repairs.methods import Repaired, repair
from ladder_ray.repairs.training import Cue, Training
from ladder_ray.store.stages import Stage

_FOLDS = 5
_MOST_CUES = 200
_SAME_MEANING = 0.5  # cosine


def repaired(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> Repaired:
    settings = inputs.settings.repair

    def compute() -> Repaired:
        training = _training(inputs, extracted, discovery)
        return inputs.fit(partial(repair, settings.method, training), training.features.size)

    return Stage(inputs.run.stages, "repair", Repaired, discovery.key, settings).load_or(compute)


def _training(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> Training:
    settings, rng, val = inputs.settings.repair, inputs.rng("repair"), extracted.val
    rows = np.union1d(val[uniform_sample(inputs.table.labels[val], settings.max_images, rng)], discovery.draw.sampled)
    examples = extracted.examples(rows)
    # Testing is over, so the projection may now learn from both halves.
    maker = _CueMaker(inputs, discovery, project(inputs, discovery.sample), rows, examples.observed)
    held_up = [finding for finding in discovery.findings if finding.status != "rejected"][:_MOST_CUES]
    cues = [maker.from_finding(finding) for finding in held_up]
    if settings.method == "slice":
        cues.insert(0, maker.from_phrase(str(settings.phrase).strip(), held_up))
    dealt = folds(examples.labels, examples.groups, _FOLDS, rng)
    features, head = examples.observed.features, inputs.classifier.head
    return Training(features, examples.labels, examples.groups, dealt, head, tuple(cues), settings.n)


class _CueMaker:
    def __init__(
        self, inputs: Inputs, discovery: Discovery, projection: Projection, rows: Ints, observed: Observed
    ) -> None:
        self._classes, self._texts = inputs.classifier.classes, inputs.encoder.texts
        self._embeddings, self._seen = discovery.sample.embeddings, np.searchsorted(rows, discovery.draw.sampled)
        self._projection, self._observed = projection, observed

    def from_finding(self, finding: Finding) -> Cue:
        candidate, name = finding.candidate, finding.name(self._classes)
        standing = (finding.status == "confirmed", finding.kind == "shortcut")
        if candidate.wording is None:
            scores = candidate.rule.score(self._observed)
            return Cue(name, candidate.label, *standing, scores, None, scores)
        weight = self._projection.fold(candidate.wording.sign * candidate.wording.direction)
        witnessed = self._witnessed(candidate.wording) if finding.name_verified else None
        return Cue(name, candidate.label, *standing, self._observed.features @ weight, weight, witnessed)

    def from_phrase(self, phrase: str, findings: list[Finding]) -> Cue:
        """Equation 3: the hypothesis closest to the phrase. If none is close, the phrase is the hypothesis."""
        own = Wording.of(Hypothesis(phrase, phrase, phrase, (phrase,), (plain_sentence(None),)), 1, self._texts)
        closeness = [_closeness(own, finding.candidate.wording, self._texts) for finding in findings]
        if max(closeness, default=0) >= _SAME_MEANING:
            return self.from_finding(findings[int(np.argmax(closeness))])
        weight = self._projection.fold(own.direction)
        return Cue(f'"{phrase}"', None, False, False, self._observed.features @ weight, weight, self._witnessed(own))

    def _witnessed(self, wording: Wording) -> Floats:
        witnessed = np.full(len(self._observed.features), np.nan)
        witnessed[self._seen] = self._embeddings @ wording.direction
        return witnessed


def _closeness(phrase: Wording, wording: Wording | None, encoder: TextEmbedder) -> float:
    """The cosine once the hypothesis's rivals are taken from both. A balanced set is the same for either sign."""
    if wording is None:
        return 0.0
    centre = encoder.embed_texts(wording.hypothesis.rivals).mean(axis=0)
    return abs(float(unit(phrase.contenders[0] - centre) @ wording.direction))
