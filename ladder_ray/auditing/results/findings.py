"""The figures of `findings.json`. Test labels are read here, to report and for nothing else."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Reading, TaskData
from ladder_ray.auditing.results.flags import Flagged
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.arrays import Floats, Ints, chunks, rows_by
from ladder_ray.core.diagnostics import Diagnostics, diagnostics
from ladder_ray.core.heads import Heads, Predictions
from ladder_ray.core.slices import slice_name
from ladder_ray.core.splits import FEW_CLASSES, random_stream
from ladder_ray.core.statistics import mean_auroc, paired_interval, proportion
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.data.table import Table
from ladder_ray.discover.confusable import confusable
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run import findings as record
from ladder_ray.run.shards import Shards

# The AUROC is taken on a sample of test that is large enough for three digits, and whose probabilities fit in 80 MB.
_MOST_FOR_AUROC, _MOST_PROBABILITIES = 50_000, 10_000_000
_ROWS_AT_ONCE = 1024
_MOST_CONFUSIONS = 20  # rows of the report's table


def slice_results(audited: AuditedTask, outcomes: Outcomes) -> Iterator[record.Slice]:
    features, classes, ids = audited.data.features, audited.data.classes, audited.discovery.slice_ids()
    for finding in audited.discovery.findings:
        attribute, explained = finding.attribute, finding.attribute.explanation
        class_name = None if finding.label is None else classes[finding.label]
        words = attribute.clause or (attribute.description.clause if attribute.description else "")
        words = words or (f"in subgroup {attribute.subgroup}" if attribute.subgroup else "")
        yield record.Slice(
            id=ids[finding.key],
            name=finding.name(classes),
            name_verified=bool(attribute.clause),
            class_name=class_name,
            source=attribute.source,
            status=finding.status,
            q_value=finding.q_value,
            size=finding.inside.size,
            right=finding.inside.hits,
            accuracy=finding.inside.value,
            interval=finding.inside.interval,
            rest_size=finding.outside.size,
            rest_right=finding.outside.hits,
            rest_accuracy=finding.outside.value,
            rest_interval=finding.outside.interval,
            kind=finding.kind,
            helps=tuple(classes[label] for label in finding.helps),
            overlaps=None if finding.overlaps is None else ids[finding.overlaps],
            hypothesis=slice_name(class_name, words),
            sentences=attribute.description.hypothesis.sentences if attribute.description else (),
            retrieved=attribute.retrieved,
            also=tuple(slice_name(class_name, clause) for clause in attribute.also),
            subgroup=attribute.subgroup,
            explanation=explained
            and record.Explanation(
                common=explained.common, difference=explained.difference, verified=explained.verified
            ),
            test=change_on_test(features, outcomes, outcomes.members[finding.key].rows),
            output=audited.data.task.name,
        )


def class_results(features: FeatureSet, outcomes: Outcomes, classes: Sequence[str]) -> Iterator[record.ClassResult]:
    table = features.table
    for rows in rows_by(table.labels):
        name, rows = classes[table.labels[rows[0]]], rows[features.shards.readable[rows]]
        val = tally(table, outcomes.original, rows[~table.is_test[rows]])
        yield record.ClassResult(name=name, val=val, test=change_on_test(features, outcomes, rows))


def repair_result(audited: AuditedTask, outcomes: Outcomes, flags: Flagged, seed: int) -> record.RepairResult:
    features, findings, model = audited.data.features, audited.discovery.findings, audited.repaired
    test, outcome, inside, measured = features.test, model.outcome, np.zeros(len(features.table), bool), None
    for finding in findings:
        inside[outcomes.members[finding.key].rows] |= finding.is_distinct
    if len(test):
        measured = record.TestResult(
            overall=_change(features, outcomes, test),
            outside_slices=_change(features, outcomes, test[~inside[test]]),
            original_auroc=_auroc(features, features.head, features.shards, seed),
            repaired_auroc=_auroc(features, outcome.heads, model.shards, seed),
        )
    return record.RepairResult(
        method=outcome.method,
        account=outcome.account,
        attributes=outcome.attributes,
        considered=dict(outcome.considered),
        layers=tuple(record.Layer(**vars(layer)) for layer in model.layers),
        offer=model.offer,
        withheld=model.withheld,
        flags=flags.on_val,
        abstention=flags.abstention,
        test=measured,
    )


def encoder_reading(reading: Reading, models: AuxiliaryModels) -> record.Reading | None:
    if models.encoder is None:
        return None
    concepts = sorted(reading.concepts, key=lambda one: -one.auroc)
    return record.Reading(
        can_read=reading.can_read,
        trained=bool(models.encoder.record),
        class_auroc=reading.class_auroc,
        concepts=concepts,
    )


def operating_point(original: Heads, repaired: Heads, classes: Sequence[str]) -> record.Threshold | None:
    if original.threshold is None or repaired.threshold is None:
        return None
    return record.Threshold(positive=classes[1], original=original.threshold, repaired=repaired.threshold)


def confusions(features: FeatureSet, predicted: Predictions, classes: Sequence[str]) -> tuple[record.Confusion, ...]:
    labels = features.table.labels
    wrong = features.val[labels[features.val] != predicted.labels[features.val]]
    counts = Counter(zip(labels[wrong].tolist(), predicted.labels[wrong].tolist(), strict=True)).most_common(
        _MOST_CONFUSIONS
    )
    return tuple(record.Confusion(label=classes[one], original=classes[other], count=n) for (one, other), n in counts)


def by_class_names(data: TaskData, models: AuxiliaryModels, reading: Reading) -> Floats | None:
    """The sample's similarity to each class's name, if the encoder knows the classes. -> (sample, classes)"""
    if not data.task.classes.are_named or (reading.class_auroc or 0) < THRESHOLDS.tells_class:
        return None
    return data.sample.embeddings @ models.phrase_bank(data.task.classes).class_embeddings.T


def confusable_classes(data: TaskData, by_name: Floats | None) -> record.Confusable | None:
    features, classes = data.features, data.classes
    labels, answers = features.table.labels[features.val], features.predictions.labels[features.val]
    if by_name is None or len(classes) <= FEW_CLASSES or (labels == answers).all():
        return None
    found = confusable(labels, answers, data.sample, by_name)
    pairs = [
        record.ConfusablePair(classes=(classes[one], classes[other]), errors=errors)
        for (one, other), errors in zip(found.pairs[:_MOST_CONFUSIONS], found.errors, strict=False)
    ]
    alike = found.errors.sum() / (labels != answers).sum()
    return record.Confusable(alike=alike, pairs=pairs, several_objects=found.several_objects)


def easy_sets(audited: AuditedTask) -> Iterator[record.Easy]:
    for finding in audited.discovery.easy:
        inside, outside = record.Tally.of(finding.inside), record.Tally.of(finding.outside)
        name = finding.name(audited.data.classes)
        yield record.Easy(name=name, inside=inside, outside=outside, output=audited.data.task.name)


def tally(table: Table, predicted: Predictions, rows: Ints) -> record.Tally:
    return record.Tally.of(proportion(predicted.labels[rows] == table.labels[rows], table.groups_of(rows)))


def change_on_test(features: FeatureSet, outcomes: Outcomes, rows: Ints) -> record.Change | None:
    return _change(features, outcomes, rows[features.table.is_test[rows]]) if len(features.test) else None


def _change(features: FeatureSet, outcomes: Outcomes, rows: Ints) -> record.Change:
    table, original, repaired = features.table, outcomes.original, outcomes.repaired
    before, after = original.labels[rows] == table.labels[rows], repaired.labels[rows] == table.labels[rows]
    return record.Change(
        original=tally(table, original, rows),
        repaired=tally(table, repaired, rows),
        fixed=int((after & ~before).sum()),
        broken=int((before & ~after).sum()),
        interval=paired_interval(after.astype(float) - before, table.groups_of(rows)) if len(rows) else None,
        original_diagnostics=_diagnostics(features, original, rows),
        repaired_diagnostics=_diagnostics(features, repaired, rows),
    )


def _diagnostics(features: FeatureSet, predicted: Predictions, rows: Ints) -> Diagnostics | None:
    """Test rows of one class are joined by all of the other class, since sensitivity and specificity need both."""
    labels, test = features.table.labels, features.test
    if features.head.threshold is None or not len(rows):
        return None
    rows = np.concatenate([rows, test[~np.isin(labels[test], labels[rows])]])
    called, confidences = predicted.labels[rows] == 1, predicted.confidences[rows]
    return diagnostics(labels[rows] == 1, called, np.where(called, confidences, 1 - confidences), labels[test].mean())


def _auroc(features: FeatureSet, heads: Heads, shards: Shards, seed: int) -> float | None:
    """On test: each class against the rest, then the mean over the classes that test holds."""
    rows, probabilities = sampled_probabilities(features, features.test, heads, shards, seed)
    labels = features.table.labels[rows]
    return mean_auroc(probabilities, labels) if len(np.unique(labels)) > 1 else None


def sampled_probabilities(
    features: FeatureSet, rows: Ints, heads: Heads, shards: Shards, seed: int
) -> tuple[Ints, Floats]:
    """Enough of the rows for an AUROC, and their (n, classes) probabilities."""
    classes = heads.bias.shape[1]
    most = min(_MOST_FOR_AUROC, max(classes, _MOST_PROBABILITIES // classes))
    rows = shards.in_stored_order(rows[uniform_sample(features.table.labels[rows], most, random_stream(seed, "auroc"))])
    probabilities = np.empty((len(rows), classes))
    for at in chunks(len(rows), _ROWS_AT_ONCE):
        probabilities[at] = heads.answers(shards.read("vector", rows[at]))[1]
    return rows, probabilities
