"""The results of a model's tasks, joined into those of one run."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import TaskData
from ladder_ray.auditing.results.rates import rates
from ladder_ray.core.statistics import proportion
from ladder_ray.report.formatting import listed
from ladder_ray.run import findings as record

_LISTS = ("kept", "slices", "classes", "suggestions", "confusions", "unexplained", "easy")


def merged(tasks: Sequence[TaskData], parts: Sequence[record.Findings]) -> record.Findings:
    """`findings.json` holds a lone task at its top, and lists any others. `Findings.by_output` parts them again."""
    if tasks[0].task.name is None:
        return parts[0]
    own = [_output(data, part) for data, part in zip(tasks, parts, strict=True)]
    causes = sorted((cause for part in parts for cause in part.causes), key=lambda cause: int(cause.id[1:]))
    repaired = [one.name for one in own if one.repair.method != "none"]
    account = f"A new head was trained for {listed(repaired)}." if repaired else "Every output keeps its original head."
    methods = "+".join(sorted({one.repair.method for one in own} - {"none"})) or "none"

    def joined(field: str) -> list[object]:
        return [one for part in parts for one in getattr(part, field)]

    return parts[0].model_copy(
        update={
            **{field: tuple(joined(field)) for field in _LISTS},
            **{field: tuple(dict.fromkeys(joined(field))) for field in ("skipped", "warnings")},
            "format": 2,
            "outputs": tuple(own),
            "causes": tuple(causes),
            "val": _all_answers(tasks),
            "threshold": None,
            "explained": None,
            "repair": record.RepairResult(method=methods, account=account, attributes=(), considered={}, test=None),
        }
    )


def _output(data: TaskData, findings: record.Findings) -> record.Output:
    features = data.features
    return record.Output(
        name=data.task.name,
        index=data.task.classes.output,
        classes=data.classes,
        val=findings.val,
        rates=rates(features, features.predictions, features.test if len(features.test) else features.val, 1),
        threshold=findings.threshold,
        repair=findings.repair,
        explained=findings.explained,
    )


def _all_answers(tasks: Sequence[TaskData]) -> record.Tally:
    """On val, over every pair of image and output. The answers about one image or patient count as one."""
    right, groups = [], []
    for data in tasks:
        table, val = data.features.table, data.features.val
        right.append(data.features.predictions.labels[val] == table.labels[val])
        groups.append((data.rows if table.groups is None else table.groups)[val])
    return record.Tally.of(proportion(np.concatenate(right), np.concatenate(groups)))


def stacked(tables: Sequence[Iterator[pa.Table]], tasks: Sequence[TaskData]) -> Iterator[pa.Table]:
    """A multi-label model's tables have a last column, `output`."""
    for parts, data in zip(tables, tasks, strict=True):
        for part in parts:
            yield part.append_column("output", pa.repeat(data.task.name, len(part))) if data.task.name else part
