"""From causes to what a head repair learns from: features, labels, folds, and their attributes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.auditing.records import Discovery
from ladder_ray.core.arrays import Ints
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, directions, plain_sentence
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.settings import RepairSettings
from ladder_ray.core.slices import Cause, cause_id
from ladder_ray.core.splits import FEWEST_IN_A_CLASS, folds
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.monitoring.label_quality import SecondOpinion
from ladder_ray.repairs.training_set import Attribute, TrainingSet

# Each fold is one more fit. From `_LARGE_FIT` rows x classes x features on, a fit takes minutes, so there are fewer.
_FOLDS, _FEW_FOLDS, _LARGE_FIT = 5, 2, 10**10
_SAME_MEANING = 0.5  # the cosine from which a hypothesis stands for the user's phrase


def without_fair_slices(discovery: Discovery, settings: RepairSettings) -> Discovery:
    """Methods that work on the confirmed slices must pass over those of the causes that the user calls fair."""
    fair = {at for place in causes_named(settings.fair, discovery.causes) for at in discovery.causes[place].slices}
    findings = (replace(one, status="suspected") if at in fair else one for at, one in enumerate(discovery.findings))
    return replace(discovery, findings=tuple(findings))


def rows_to_learn(features: ImageFeatures, discovery: Discovery, most: int, rng: np.random.Generator) -> Ints:
    """Val or, if that is too large, a sample of it that favours the weak classes. Either holds the encoder's sample."""
    weak = {one.candidate.label for one in discovery.findings if one.status == "confirmed"} - {None}
    chosen = uniform_sample(features.table.labels[features.val], most, rng, np.array(list(weak), int))
    return np.union1d(features.val[chosen], discovery.halves.sampled)


def to_remove(discovery: Discovery, settings: RepairSettings) -> set[int]:
    """The places of the causes that the adjusted head is to gain nothing from.

    `auto` removes only what is forbidden, or what the features or the encoder show that the class can be told without.
    Edits alone show no such thing of a head, which has only these features. A user who names a method wants them all.
    """
    fair, forbidden = (causes_named(names, discovery.causes) for names in (settings.fair, settings.forbid))
    proven = {place for place, evidence in discovery.evidence.items() if evidence in ("encoder", "features")}
    return ((proven if settings.method == "auto" else set(discovery.evidence)) - fair) | forbidden


def mislabelled(discovery: Discovery, settings: RepairSettings, rng: np.random.Generator) -> Ints:
    """The rows of the encoder's sample that the adjusted head must go without, since their labels are probably wrong.

    That head learns from the few images that break a shortcut, and a wrong label makes any image look like one. A judge
    that learnt from these labels would share the shortcut, and doubt the true ones too. So the encoder judges by the
    classes' names alone, and only if it has told them apart where the pattern breaks.
    """
    rows, examples = discovery.halves.sampled, discovery.sample.examples
    witnesses = {discovery.evidence.get(place) for place in to_remove(discovery, settings)}
    if settings.method not in ("auto", "adjusted") or witnesses != {"encoder"} or discovery.by_name is None:
        return rows[:0]
    classes, labels = np.unique(examples.labels, return_inverse=True)
    if len(np.unique(fold := folds(labels, examples.groups, _FOLDS, rng))) < 2:
        return rows[:0]
    scores = discovery.by_name - discovery.by_name.mean(axis=1, keepdims=True)
    opinion = SecondOpinion.fit(scores, labels, labels, fold, (_FOLDS, len(classes)))
    is_known = np.bincount(labels)[labels] >= FEWEST_IN_A_CLASS
    return rows[is_known & (opinion.doubts(scores, labels, fold)[1] > 0)]


def training_set(
    features: ImageFeatures,
    rows: Ints,
    discovery: Discovery,
    classes: Sequence[str],
    encoder: LazyEncoder | None,
    settings: RepairSettings,
    rng: np.random.Generator,
) -> TrainingSet:
    examples = features.examples(rows)
    x, head = examples.observed.features, features.head
    fair, forbidden = (causes_named(names, discovery.causes) for names in (settings.fair, settings.forbid))
    removed = to_remove(discovery, settings)

    def attribute_of(place: int, cause: Cause) -> Attribute:
        rule, banned = cause.attribute.rule, place in forbidden
        exact = rule.needs in ("column", "confounder", "concept", "pair") or bool(cause.attribute.subgroup)
        if cause.attribute.subgroup:
            rules = (discovery.findings[at].candidate.rule for at in cause.weak(discovery.findings))
            scores = np.any([one.holds(examples.observed) for one in rules], axis=0).astype(float)
        else:
            scores = rule.holds(examples.observed).astype(float) if exact else rule.score(examples.observed)
        return Attribute(cause.name(classes), scores, None if exact else rule.weight, place in removed, exact, banned)

    def attribute_for(phrase: str, texts: TextEmbedder, projection: Projection) -> Attribute:
        """LADDER's equation 3: the hypothesis closest to the phrase. If none is close, the phrase itself."""
        closeness = [_closeness(phrase, one.attribute.description, texts) for one in causes.values()]
        if max(closeness, default=0) >= _SAME_MEANING and attributes[np.argmax(closeness)].weight is not None:
            return replace(attributes[np.argmax(closeness)], adjusted=False)
        own = Hypothesis(phrase, phrase, phrase, (phrase,), (plain_sentence(None),))
        weight = projection.fold(directions([own], texts)[0])
        return Attribute(f'"{phrase}"', x @ weight, weight)

    causes = {
        place: cause
        for place, cause in enumerate(discovery.causes)
        if place not in fair and (place in forbidden or not cause.attribute.subgroup)
    }
    attributes = [attribute_of(*one) for one in causes.items()]
    if settings.method in ("ensemble", "sequential"):  # LADDER has a hypothesis for each side of a shortcut
        attributes += [_opposite(one) for one in attributes if one.adjusted and one.weight is not None]
    if settings.method == "slice" and encoder and discovery.projection:  # the settings refuse it without an encoder
        attributes.insert(0, attribute_for(str(settings.phrase).strip(), encoder.texts, discovery.projection))
    count = _FOLDS if len(rows) * head.weight.size < _LARGE_FIT else _FEW_FOLDS
    dealt = folds(examples.labels, examples.groups, count, rng)
    # The published methods balance the classes, so they are judged that way too.
    equal = settings.priors == "equal" or settings.method not in ("auto", "adjusted", "refit")
    confounders = (
        discovery.survey.confounders[one.confounder] for one in causes.values() if one.confounder is not None
    )
    exceptions = [one.attribute.rule.holds(examples.observed) != (examples.labels == one.label) for one in confounders]
    borderline = None in discovery.evidence.values()
    wishes = (settings.n, settings.hold, equal, tuple(exceptions))
    return TrainingSet(x, examples.labels, examples.groups, dealt, head, (*attributes,), *wishes, borderline)


def causes_named(names: Sequence[str], causes: Sequence[Cause]) -> set[int]:
    return {place for place in range(len(causes)) if cause_id(place) in names}


def _opposite(one: Attribute) -> Attribute:
    return Attribute(f"the opposite of {one.name}", -one.scores, -np.asarray(one.weight))


def _closeness(phrase: str, description: EmbeddedHypothesis | None, encoder: TextEmbedder) -> float:
    """The cosine once the hypothesis's rivals are taken from both. A balanced set is the same for either sign."""
    if description is None:
        return 0.0
    own = replace(description.hypothesis, sentences=(phrase,))
    return abs(float(directions([own], encoder)[0] @ description.direction))
