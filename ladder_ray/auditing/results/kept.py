"""The figures of each kept slice in `findings.json`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ladder_ray.auditing.records import AuditedTask
from ladder_ray.auditing.results.findings import change_on_test, tally
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.arrays import Bools, Ints, rows_by
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.core.statistics import error_gap, errors_p, q_values
from ladder_ray.engine.scoring import class_signs
from ladder_ray.run import findings as record
from ladder_ray.run.kept import KeptSlice


@dataclass(frozen=True)
class _Tested:
    kept: KeptSlice
    inside: Bools  # over the rows of the table
    scope: Bools  # the images of its classes
    overall: float  # the p-value in all of those, adjusted for the slice's other tests
    in_classes: Mapping[int, float]  # likewise, for each class in which it has more errors

    @property
    def least_p(self) -> float:
        return min([self.overall, *self.in_classes.values()])


def kept_results(audited: AuditedTask, outcomes: Outcomes, settings: Settings) -> Iterator[record.Kept]:
    """They are judged on test, since val may be where they were found. With no test images, val stands in.

    An attribute that hurts one class may help another, so a slice is tested in each of its classes as well. Half of
    its chance of a false finding goes to all classes together, and the classes share the other half (Bonferroni).
    """
    features, classes = audited.data.features, audited.data.classes
    table, rate, rng = features.table, settings.confirm.false_discovery_rate, random_stream(settings.seed, "kept")
    wrong, judged = outcomes.original.labels != table.labels, features.test if len(features.test) else features.val

    def contrast(rows: Ints, inside: Bools) -> record.WeakImages:
        sides = [tally(table, outcomes.original, rows[side]) for side in (inside[rows], ~inside[rows])]
        return record.WeakImages(inside=sides[0], outside=sides[1], gap=gap(rows, inside))

    def gap(rows: Ints, inside: Bools) -> float:
        return error_gap(inside[rows], wrong[rows], table.labels[rows]) if len(rows) else 0.0

    def adjusted_p(rows: Ints, inside: Bools, tests: int) -> float:
        level = rate / len(audited.kept) / tests
        return min(
            1.0, tests * errors_p(inside[rows], wrong[rows], table.labels[rows], table.groups_of(rows), level, rng)
        )

    def figures(kept: KeptSlice, inside: Bools, scope: Bools, q_value: float) -> record.Kept:
        val, test = (contrast(rows[scope[rows]], inside) for rows in (features.val, features.test))
        return record.Kept(
            **kept.model_dump(include={"id", "name", "min_accuracy"}),
            weak=q_value <= rate and (test if len(features.test) else val).gap >= settings.confirm.min_gap,
            q_value=q_value,
            val=val,
            test=test if len(features.test) else None,
            change=change_on_test(features, outcomes, np.flatnonzero(inside & scope)),
            output=audited.data.task.name,
        )

    tested = []
    for found in audited.kept:
        inside = np.bincount(found.rows, minlength=len(table)) > 0
        scope = class_signs(found.kept, classes)[table.labels] != 0
        rows = judged[scope[judged]]
        by_class = [rows[at] for at in rows_by(table.labels[rows])]
        split = [own for own in by_class if 0 < inside[own].sum() < len(own) and len(by_class) > 1]
        in_classes = {
            int(table.labels[own[0]]): adjusted_p(own, inside, 2 * len(split))
            for own in split
            if gap(own, inside) >= settings.confirm.min_gap
        }
        tested.append(_Tested(found.kept, inside, scope, adjusted_p(rows, inside, 2 if split else 1), in_classes))
    for test, q_value in zip(tested, q_values([test.least_p for test in tested]), strict=True):
        stretch = q_value / test.least_p if test.least_p else 1.0  # by which the other slices have raised it
        whole = figures(test.kept, test.inside, test.scope, min(1.0, stretch * test.overall))
        weak = [
            figures(test.kept, test.inside, table.labels == label, stretch * p).model_copy(
                update={"name": classes[label]}
            )
            for label, p in sorted(test.in_classes.items(), key=lambda item: item[1])
            if stretch * p <= rate
        ]
        yield whole.model_copy(update={"weak": whole.weak or bool(weak), "q_value": q_value, "weak_classes": (*weak,)})
