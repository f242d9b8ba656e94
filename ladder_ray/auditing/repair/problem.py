"""What every repair starts from: the causes, the user's wishes, and the images to learn from."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from ladder_ray.auditing.records import AuxiliaryModels, Discovery, TaskData
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.examples import Examples
from ladder_ray.core.hypotheses import EmbeddedHypothesis, Hypothesis, directions, plain_sentence
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.scorers import Linear, Measure
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import FEWEST_IN_A_CLASS, folds, random_stream
from ladder_ray.data.reading import Data
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.classifier import Classifier
from ladder_ray.monitoring.label_quality import SecondOpinion
from ladder_ray.repairs.training_set import AttributeScores, Speciality, TrainingSet

# Each fold is one more fit. From `_LARGE_FIT` rows x classes x features on, a fit takes minutes, so there are fewer.
_FOLDS, _FEW_FOLDS, _LARGE_FIT = 5, 2, 10**10
_SAME_MEANING = 0.5  # the cosine from which a hypothesis stands for the user's phrase


@dataclass(frozen=True)
class Problem:
    runtime: Runtime
    data: Data
    classifier: Classifier
    models: AuxiliaryModels
    task: TaskData
    discovery: Discovery
    settings: Settings

    @property
    def features(self) -> FeatureSet:
        return self.task.features

    @property
    def causes(self) -> list[Cause]:
        """All but those that the user calls fair."""
        return [cause for cause in self.discovery.causes if cause.mark != "fair"]

    @cached_property
    def weak_slices(self) -> list[Finding]:
        keys = {finding.key for cause in self.causes for finding in cause.findings if finding.status == "confirmed"}
        return [finding for finding in self.discovery.findings if finding.key in keys]

    @property
    def to_remove(self) -> list[Cause]:
        """The causes that the adjusted head is to gain nothing from. A user who names a method wants all that mislead.

        `auto` and the ensemble remove only what is forbidden, or what the features or the encoder show that the class
        can be told without. Edits alone show no such thing of a head, which has only these features.
        """
        is_named = self.settings.repair.method not in ("auto", "ensemble")
        return [
            cause
            for cause in self.causes
            if cause.mark == "forbid" or cause.evidence in ("encoder", "features") or (is_named and cause.misleads)
        ]

    @cached_property
    def rows(self) -> Ints:
        """Val or, if that is too large, a sample that favours the weak classes. Either holds the encoder's sample."""
        val, weak = self.features.val, np.array(list({part.label for part in self.weak_slices} - {None}), int)
        chosen = uniform_sample(self.features.table.labels[val], self.settings.repair.max_images, self._rng, weak)
        return np.setdiff1d(np.union1d(val[chosen], self.task.halves.sampled), self.doubted)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return random_stream(self.settings.seed, "repair")

    @cached_property
    def doubted(self) -> Ints:
        """The rows of the encoder's sample that the adjusted head must go without, as their labels are probably wrong.

        That head learns from the few images that break a shortcut, and a wrong label makes any image look like one. A
        judge that learnt from these labels would share the shortcut, and doubt the true ones too. So the encoder goes
        by the classes' names alone, and only if it has told them apart where the pattern breaks.
        """
        rows, examples, by_name = self.task.halves.sampled, self.task.sample.examples, self.discovery.by_name
        witnesses = {cause.evidence for cause in self.to_remove}
        if not self.settings.repair.may_adjust or witnesses != {"encoder"} or by_name is None:
            return rows[:0]
        classes, labels = np.unique(examples.labels, return_inverse=True)
        fold = folds(labels, examples.groups, _FOLDS, random_stream(self.settings.seed, "labels"))
        if len(np.unique(fold)) < 2:
            return rows[:0]
        scores = by_name - by_name.mean(axis=1, keepdims=True)
        opinion = SecondOpinion.fit(scores, labels, labels, fold, (_FOLDS, len(classes)))
        is_known = np.bincount(labels)[labels] >= FEWEST_IN_A_CLASS
        return rows[is_known & (opinion.doubts(scores, labels, fold)[1] > 0)]

    def training_set(self, forbidding: Sequence[Cause] = ()) -> TrainingSet:
        """Of the `rows`. `forbidding` are causes to treat as if the user had forbidden them too."""
        examples, wishes, head = self.features.examples(self.rows), self.settings.repair, self.features.head
        forbidden = {cause.key for cause in self.causes if cause.mark == "forbid"} | {cause.key for cause in forbidding}
        removed = forbidden | {cause.key for cause in self.to_remove}
        causes = [cause for cause in self.causes if cause.key in forbidden or not cause.attribute.is_of_one_class]
        attributes = [
            replace(self._scores(cause, examples), adjusted=cause.key in removed, forbidden=cause.key in forbidden)
            for cause in causes
        ]
        if wishes.method in ("paper-ensemble", "sequential"):  # LADDER has a hypothesis for each side of a shortcut
            attributes += [_opposite(found) for found in attributes if found.adjusted and found.weight is not None]
        if wishes.method == "slice":
            attributes.insert(0, self._for_phrase(str(wishes.phrase).strip(), causes, examples))
        count = _FOLDS if len(self.rows) * head.weight.size < _LARGE_FIT else _FEW_FOLDS
        confounders = filter(None, (cause.confounder for cause in causes))
        return TrainingSet(
            examples.observed.features,
            examples.labels,
            examples.groups,
            folds(examples.labels, examples.groups, count, deepcopy(self._rng)),
            head,
            tuple(attributes),
            n=wishes.n,
            hold=wishes.hold,
            # The published methods balance the classes, so they are judged that way too.
            equal_priors=wishes.priors == "equal" or not (wishes.may_adjust or wishes.method == "refit"),
            exceptions=tuple(
                found.scorer.holds(examples.observed) != np.isin(examples.labels, found.labels) for found in confounders
            ),
            specialities=tuple(
                Speciality(cause.id, _having(cause, examples), bool(cause.tells or cause.confounder or cause.misleads))
                for cause in self.causes[: self._most_experts]
            ),
        )

    @property
    def _most_experts(self) -> int:
        """`auto` chooses no repair that cannot be exported, and only a PyTorch network takes several heads to ONNX."""
        backbone, wishes = self.classifier.backbone, self.settings.repair
        can_export = backbone is not None and backbone.architecture.library != "onnx"
        return wishes.experts if can_export or wishes.method == "ensemble" else 0

    def _scores(self, cause: Cause, examples: Examples) -> AttributeScores:
        """A score on the features or of a measure is only a sign of the attribute, and any other is taken as exact.

        A confounder that has much the same images is a second sign of it, and is exact if its groups are clear.
        """
        scorer, name = cause.attribute.scorer, cause.name(self.task.classes)
        if cause.attribute.source == "casts":  # the features would take several casts for the classes themselves
            return AttributeScores(name, scorer(examples.observed), None, exact=True)
        if isinstance(scorer, Linear | Measure) and not cause.attribute.is_of_one_class:
            weight = scorer.weights if isinstance(scorer, Linear) and scorer.needs_the_classifier else None
            scores = scorer(examples.observed) if weight is None else examples.observed.features @ weight
            if not (cause.confounder and self.settings.repair.may_adjust):
                return AttributeScores(name, scores, weight, known=self._known(cause))
            witness = cause.confounder.scorer(examples.observed)
            if cause.confounder.is_clear:
                return AttributeScores(name, 1.0 * (witness > 0), None, exact=True)
            return AttributeScores(name, scores, weight, witness=witness * np.sign(np.corrcoef(scores, witness)[0, 1]))
        return AttributeScores(name, _having(cause, examples).astype(float), None, exact=True)

    def _known(self, cause: Cause) -> Floats | None:
        if (log_odds := cause.attribute.log_odds) is None:
            return None
        return np.asarray(pd.Series(scipy.special.expit(log_odds), self.task.halves.sampled).reindex(self.rows))

    def _for_phrase(self, phrase: str, causes: Sequence[Cause], examples: Examples) -> AttributeScores:
        """LADDER's equation 3: the hypothesis closest to the phrase. If none is close, the phrase itself."""
        assert self.models.encoder, "the settings refuse the method without one"
        assert self.discovery.projection
        texts = self.models.encoder.texts
        closeness = [_closeness(phrase, cause.attribute.description, texts) for cause in causes]
        if max(closeness, default=0) >= _SAME_MEANING:
            closest = self._scores(causes[int(np.argmax(closeness))], examples)
            if closest.weight is not None:
                return closest
        own = Hypothesis(phrase, phrase, phrase, (phrase,), (plain_sentence(None),))
        weight = self.discovery.projection.fold(directions([own], texts)[0])
        return AttributeScores(f'"{phrase}"', examples.observed.features @ weight, weight)


def _having(cause: Cause, examples: Examples) -> Bools:
    """The images of any class that have its attribute."""
    return np.asarray(np.any([part.attribute.scorer.holds(examples.observed) for part in cause.having], axis=0))


def _opposite(attribute: AttributeScores) -> AttributeScores:
    return AttributeScores(f"the opposite of {attribute.name}", -attribute.scores, -np.asarray(attribute.weight))


def _closeness(phrase: str, description: EmbeddedHypothesis | None, encoder: TextEmbedder) -> float:
    """The cosine once the hypothesis's rivals are taken from both. A balanced set is the same for either sign."""
    if description is None:
        return 0.0
    own = replace(description.hypothesis, sentences=(phrase,))
    return abs(float(directions([own], encoder)[0] @ description.direction))
