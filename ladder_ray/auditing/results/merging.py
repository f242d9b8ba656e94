"""The results of a multi-label model's outputs, joined into those of one run."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ladder_ray.auditing.records import Output
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.statistics import proportion
from ladder_ray.report.formatting import listed
from ladder_ray.run import findings as record


def merged(parts: Sequence[record.Findings], own: Sequence[record.Output], val: record.Tally) -> record.Findings:
    """`Findings.by_output` parts them again."""
    causes = sorted((cause for part in parts for cause in part.causes), key=lambda cause: int(cause.id[1:]))
    repaired = [one.name for one in own if one.repair.method != "none"]
    account = f"A new head was trained for {listed(repaired)}." if repaired else "Every output keeps its original head."
    methods = "+".join(sorted({one.repair.method for one in own} - {"none"})) or "none"

    def joined(field: str) -> list[object]:
        return [one for part in parts for one in getattr(part, field)]

    return parts[0].model_copy(
        update={
            **{field: tuple(joined(field)) for field in ("kept", "slices", "classes", "suggestions", "confusions")},
            **{field: tuple(dict.fromkeys(joined(field))) for field in ("skipped", "warnings")},
            "format": 2,
            "outputs": tuple(own),
            "causes": tuple(causes),
            "val": val,
            "threshold": None,
            "repair": record.RepairResult(method=methods, account=account, attributes=(), considered={}, test=None),
        }
    )


def all_answers(outputs: Sequence[Output], outcomes: Sequence[Outcomes]) -> record.Tally:
    """On val, over every pair of image and output. The answers about one image or patient count as one."""
    right, groups = [], []
    for output, predicted in zip(outputs, outcomes, strict=True):
        table, val = output.features.table, output.features.val
        right.append(predicted.original.labels[val] == table.labels[val])
        groups.append((output.rows if table.groups is None else table.groups)[val])
    return record.Tally.of(proportion(np.concatenate(right), np.concatenate(groups)))


def stacked(tables: Sequence[pa.Table], outputs: Sequence[Output]) -> pa.Table:
    """A multi-label model's tables have a last column, `output`."""
    if outputs[0].name is None:
        return tables[0]
    named = zip(tables, outputs, strict=True)
    return pa.concat_tables(one.append_column("output", pa.repeat(output.name, len(one))) for one, output in named)
