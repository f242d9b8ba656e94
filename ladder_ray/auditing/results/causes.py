"""The figures of each cause in `findings.json`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.auditing.records import AuditedTask, Reading
from ladder_ray.auditing.results.findings import change_on_test, sampled_probabilities, tally
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.auditing.results.rates import cause_rates, positive_class
from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute
from ladder_ray.core.statistics import auroc, error_gap
from ladder_ray.data.corpus import Corpus
from ladder_ray.discover.cause import Cause, EditTrial
from ladder_ray.discover.class_groups import ClassGroup
from ladder_ray.discover.confusable import doubtful_labels
from ladder_ray.discover.draws import Draw, is_drawn
from ladder_ray.discover.edits.dials import Turn
from ladder_ray.engine.application import Members
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run import findings as record

_MOST_TAKEN_FOR = 10  # classes that are listed for a cause's errors


def cause_results(
    audited: AuditedTask,
    outcomes: Outcomes,
    reading: Reading,
    corpus: Corpus,
    by_name: Floats | None,
    settings: Settings,
) -> Iterator[record.Cause]:
    features, classes, discovery = audited.data.features, audited.data.classes, audited.discovery
    positive = positive_class(features, classes, settings)
    table, answers = features.table, outcomes.original.labels
    val, test = (
        {int(table.labels[rows[at[0]]]): rows[at] for at in rows_by(table.labels[rows])}
        for rows in (features.val, features.test)
    )

    def contrast(split: dict[int, Ints], labels: Sequence[int], members: Bools) -> record.Contrast:
        rows = np.concatenate([features.val[:0], *(split[label] for label in labels if label in split)])
        inside = members[rows]
        return record.Contrast(
            inside=tally(table, outcomes.original, rows[inside]), outside=tally(table, outcomes.original, rows[~inside])
        )

    def weak_images(split: dict[int, Ints], labels: Sequence[int], members: Bools) -> record.WeakImages:
        rows = np.concatenate([features.val[:0], *(split[label] for label in labels if label in split)])
        gap = error_gap(members[rows], answers[rows] != table.labels[rows], table.labels[rows])
        return record.WeakImages(**vars(contrast(split, labels, members)), gap=gap)

    def naming(attribute: Attribute, labels: Sequence[int]) -> record.Naming:
        (concept,), reported = (one for one in reading.concepts if one.phrase == attribute.definition), None
        if (own := reading.reported(concept.phrase, table, features.val, corpus)) is not None and len(labels) == 1:
            known, weak = features.val[~np.isnan(own)], np.zeros(len(table), bool)
            weak[features.val] = own == (attribute.scorer == reading.scorers[concept.phrase])
            reported = weak_images({labels[0]: known[table.labels[known] == labels[0]]}, labels, weak)
        if len(labels) == 1 and (seen := concept.in_class(name := classes[labels[0]])):
            rates = {"precision": seen.hits / max(seen.picked, 1), "prevalence": seen.mentions / seen.size}
            return record.Naming(**rates, among=name, reported=reported)
        return record.Naming(precision=concept.precision, prevalence=concept.mentions / concept.size, reported=reported)

    def among(groups: Sequence[ClassGroup], weak: Bools) -> Iterator[record.AmongClasses]:
        for group in groups:
            yield record.AmongClasses(
                name=group.name,
                classes=[classes[label] for label in group.labels],
                val=weak_images(val, group.labels, weak),
                test=weak_images(test, group.labels, weak) if test else None,
            )

    slice_ids = discovery.slice_ids()
    for cause in discovery.causes:
        attribute, own = outcomes.having(cause), [part.label for part in cause.weak]
        weak = np.unique(Members.union([outcomes.members[part.key] for part in cause.weak]).rows)
        keys = {part.key for part in cause.findings}
        labels = list(val) if None in own else sorted({label for label in own if label is not None})
        wrong = weak[~table.is_test[weak] & (answers[weak] != table.labels[weak])]
        is_weak, has = (np.bincount(rows, minlength=len(table)) > 0 for rows in (weak, attribute.rows))
        weak_with, by_class = set(table.labels[is_weak & has].tolist()), []
        for label in labels:
            sides = contrast(val, [label], has)
            lacking = None not in own and label not in weak_with
            with_it, without = sides.inside.accuracy, sides.outside.accuracy
            if None not in own or (with_it is not None and with_it < (1 if without is None else without)):
                by_class.append(
                    record.CauseClass(**vars(sides), name=classes[label], weak="outside" if lacking else "inside")
                )
        yield record.Cause(
            id=cause.id,
            key=cause.attribute.key,
            name=cause.name(classes),
            name_verified=bool(cause.attribute.clause),
            guess=None if cause.attribute.clause else cause.attribute.guess or None,
            slices=tuple(slice_id for key, slice_id in slice_ids.items() if key in keys),
            classes=tuple(by_class),
            taken_for=tuple(
                record.TakenFor(name=classes[label], count=count)
                for label, count in Counter(answers[wrong].tolist()).most_common(_MOST_TAKEN_FOR)
            ),
            tells_class=None
            if cause.attribute.is_of_one_class or cause.attribute.source == "pair"
            else cause.tells is not None,
            tells=cause.tells
            and record.ClassAssociation(class_name=classes[cause.tells.label], share=cause.tells.share),
            used=cause.used,
            edit=cause.trial and _edit_result(cause.trial),
            source=cause.attribute.source,
            size=int(has[features.val].sum()),
            auroc=_within(features, cause.tells.label, has, classes) if cause.tells and cause.is_confounder else None,
            shortcut=bool(cause.weak and cause.evidence),
            evidence=cause.evidence,
            may_be_the_class=cause.misleads and not cause.evidence,
            q_value=cause.q_value,
            errors_p_value=cause.errors_p_value,
            val=weak_images(val, labels, is_weak),
            test=weak_images(test, labels, is_weak) if test else None,
            change=change_on_test(features, outcomes, weak),
            rates=None
            if positive is None
            else cause_rates(features, outcomes.original, has, cause.label, positive, classes),
            among=tuple(among(cause.among, is_weak)),
            worst_among=tuple(among(cause.worst_among, is_weak)),
            draws=cause.draw and _draw(cause.draw, features, weak, classes),
            shared_by=_shared_by(cause, table.labels[features.val[has[features.val]]], classes),
            in_train=audited.in_train.get(cause.id),
            doubtful_labels=None
            if by_name is None
            else doubtful_labels(audited.data.sample, by_name, is_weak[audited.data.halves.sampled]),
            naming=naming(cause.attribute, labels) if cause.attribute.source == "reports" else None,
            output=audited.data.task.name,
        )


def _draw(draw: Draw, features: FeatureSet, weak: Ints, classes: Sequence[str]) -> record.Draw:
    rows = weak[features.table.is_test[weak]]
    on_test = is_drawn(features.table.labels[rows], features.predictions.labels[rows], draw.answer).sum()
    return record.Draw(name=classes[draw.answer], count=draw.count, classes=draw.classes, on_test=on_test)


def _shared_by(cause: Cause, having: Ints, classes: Sequence[str]) -> record.SharedBy | None:
    """`having` are the labels of the val images that have it."""
    if not cause.confounder or len(labels := cause.confounder.labels) < 2:
        return None
    return record.SharedBy(classes=[classes[label] for label in labels], share=np.isin(having, labels).mean())


def _edit_result(trial: EditTrial) -> record.EditResult:
    adding, removing = (
        record.Turned(size=len(way.rows), edit=way.turned[0].sum(), sham=way.turned[1].sum()) for way in trial.use.ways
    )
    changes = [type(step.change).__name__.lower() for step in trial.edit.steps]
    figures = {name: getattr(trial.use, name) for name in ("effect", "interval", "doubt")}
    dial = next((step.change.measure for step in trial.edit.steps if isinstance(step.change, Turn)), None)
    return record.EditResult(changes=changes, adding=adding, removing=removing, dial=dial, **figures)


def _within(features: FeatureSet, label: int, has: Bools, classes: Sequence[str]) -> record.Within:
    """With two classes the AUROC is the same for both, and is given for the rarer. `has` covers the table's rows."""
    rows, probabilities = sampled_probabilities(features, features.val, features.head, features.shards, 0)
    if len(classes) == 2:
        label = int(np.argmin(np.bincount(features.table.labels[features.val], minlength=2)))
    positive = features.table.labels[rows] == label

    def among(some: Bools) -> record.Auroc:
        count, size = int(positive[some].sum()), int(some.sum())
        found = auroc(positive[some], probabilities[some, label])
        return record.Auroc(value=found and found.value, size=size, positives=count)

    overall, inside, outside = map(among, (np.ones(len(rows), bool), has[rows], ~has[rows]))
    return record.Within(class_name=classes[label], overall=overall, inside=inside, outside=outside)
