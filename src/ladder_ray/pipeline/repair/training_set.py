"""From findings to what a head repair learns from: features, labels, folds, and the slices' attributes."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, unit
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, plain_sentence
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.settings import RepairSettings
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import folds
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.projection import cached_projection
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline.records import Discovery
from ladder_ray.repairs.training_set import Attribute, TrainingSet

# Each fold is one more fit. From `_LARGE_FIT` rows x classes x features on, a fit takes minutes, so there are fewer.
_FOLDS, _FEW_FOLDS, _LARGE_FIT = 5, 2, 10**10
_MOST_ATTRIBUTES = 200  # each is a column of scores over all the rows
_SAME_MEANING = 0.5  # the cosine from which a hypothesis stands for the user's phrase


def rows_to_learn(features: ImageFeatures, discovery: Discovery, most: int, rng: np.random.Generator) -> Ints:
    """Val or, if that is too large, a sample of it that favours the weak classes. Either holds the encoder's sample."""
    weak = {one.candidate.label for one in discovery.findings if one.status == "confirmed"} - {None}
    chosen = uniform_sample(features.table.labels[features.val], most, rng, np.array(list(weak), int))
    return np.union1d(features.val[chosen], discovery.halves.sampled)


def training_set(
    runtime: Runtime,
    features: ImageFeatures,
    rows: Ints,
    discovery: Discovery,
    classes: Sequence[str],
    encoder: LazyEncoder | None,
    settings: RepairSettings,
    rng: np.random.Generator,
) -> TrainingSet:
    examples, findings = features.examples(rows), _usable(discovery.findings)
    x, head = examples.observed.features, features.head
    projection = cache(lambda: cached_projection(runtime, discovery.sample))  # testing is over, so it sees both halves

    def encoder_scores(description: EmbeddedHypothesis) -> Floats:
        scores = np.full(len(rows), np.nan)
        scores[np.searchsorted(rows, discovery.halves.sampled)] = discovery.sample.embeddings @ description.direction
        return scores

    def attribute_of(finding: Finding) -> Attribute:
        candidate, description = finding.candidate, finding.candidate.description
        about = (finding.name(classes), candidate.label, finding.status == "confirmed", finding.kind == "shortcut")
        if description is None:
            scores = candidate.rule.score(examples.observed)
            return Attribute(*about, scores, None, scores, candidate.rule.needs == "column")
        weight = projection().fold(description.sign * description.direction)
        return Attribute(*about, x @ weight, weight, encoder_scores(description) if finding.name_verified else None)

    def attribute_for(phrase: str, texts: TextEmbedder) -> Attribute:
        """LADDER's equation 3: the hypothesis closest to the phrase. If none is close, the phrase itself."""
        own = EmbeddedHypothesis.of(Hypothesis(phrase, phrase, phrase, (phrase,), (plain_sentence(None),)), 1, texts)
        closeness = [_closeness(own, finding.candidate.description, texts) for finding in findings]
        if max(closeness, default=0) >= _SAME_MEANING:
            return attribute_of(findings[int(np.argmax(closeness))])
        weight = projection().fold(own.direction)
        return Attribute(f'"{phrase}"', None, False, False, x @ weight, weight, encoder_scores(own))

    attributes = [attribute_of(finding) for finding in findings[:_MOST_ATTRIBUTES]]
    if settings.method == "slice" and encoder:  # the settings refuse that method without an encoder
        attributes.insert(0, attribute_for(str(settings.phrase).strip(), encoder.texts))
    count = _FOLDS if len(rows) * head.weight.size < _LARGE_FIT else _FEW_FOLDS
    dealt = folds(examples.labels, examples.groups, count, rng)
    return TrainingSet(x, examples.labels, examples.groups, dealt, head, (*attributes,), settings.n, settings.hold)


def _usable(findings: Sequence[Finding]) -> list[Finding]:
    """The findings that were not rejected. A subgroup counts only by a verified name that no other slice has."""
    standing = [one for one in findings if one.status != "rejected"]
    known = {(one.candidate.label, one.candidate.clause) for one in standing if not one.candidate.subgroup}
    return [
        one
        for one in standing
        if not one.candidate.subgroup
        or (one.name_verified and (one.candidate.label, one.candidate.clause) not in known)
    ]


def _closeness(phrase: EmbeddedHypothesis, description: EmbeddedHypothesis | None, encoder: TextEmbedder) -> float:
    """The cosine once the hypothesis's rivals are taken from both. A balanced set is the same for either sign."""
    if description is None:
        return 0.0
    centre = encoder.embed_texts(description.hypothesis.rivals).mean(axis=0)
    return abs(float(unit(phrase.contenders[0] - centre) @ description.direction))
