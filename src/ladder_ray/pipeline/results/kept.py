"""The figures of each kept slice in `findings.json`."""

from collections.abc import Iterator

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.core.statistics import error_gap, errors_p, q_values
from ladder_ray.engine.detection import class_signs
from ladder_ray.pipeline.records import AuditedOutput
from ladder_ray.pipeline.results.findings import change_on_test, tally
from ladder_ray.pipeline.results.predictions import Outcomes
from ladder_ray.store import findings as record


def kept_results(audited: AuditedOutput, outcomes: Outcomes, settings: Settings) -> Iterator[record.Kept]:
    """They are judged on test, since val may be where they were found. With no test images, val stands in."""
    features, classes = audited.output.features, audited.output.classifier.classes.names
    table, rate, rng = features.table, settings.confirm.false_discovery_rate, random_stream(settings.seed, "kept")
    wrong, own, p_values = outcomes.original.labels != table.labels, [], []

    def contrast(rows: Ints, inside: Bools) -> record.WeakImages:
        sides = [tally(table, outcomes.original, rows[side]) for side in (inside[rows], ~inside[rows])]
        gap = error_gap(inside[rows], wrong[rows], table.labels[rows]) if len(rows) else 0.0
        return record.WeakImages(inside=sides[0], outside=sides[1], gap=gap)

    for one in audited.kept:
        inside, signs = np.bincount(one.rows, minlength=len(table)) > 0, class_signs(one.kept, classes)
        val, test = (rows[signs[table.labels[rows]] != 0] for rows in (features.val, features.test))
        rows = test if len(features.test) else val
        p_values.append(errors_p(inside[rows], wrong[rows], table.labels[rows], table.groups_of(rows), rate, rng))
        own.append((contrast(val, inside), contrast(test, inside) if len(features.test) else None))
    for one, (on_val, on_test), q in zip(audited.kept, own, q_values(p_values), strict=True):
        yield record.Kept(
            **one.kept.model_dump(include={"id", "name", "min_accuracy"}),
            weak=q <= rate and (on_test or on_val).gap >= settings.confirm.min_gap,
            q_value=q,
            val=on_val,
            test=on_test,
            change=change_on_test(features, outcomes, one.rows),
            output=audited.output.name,
        )
