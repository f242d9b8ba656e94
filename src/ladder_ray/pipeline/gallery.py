"""The pictures of the report: from the testing half, evenly spread over each slice and not picked for effect."""

from collections.abc import Iterator

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.data.images import UnreadableImageError, jpeg, read_image
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.outcomes import Outcomes
from ladder_ray.report.page import Gallery, Picture

_PER_ROW = 8
_SIDE = 192
_MOST_SLICES = 40


def galleries(inputs: Inputs, discovery: Discovery, outcomes: Outcomes) -> Iterator[Gallery]:
    """One for each of the first slices that were not rejected, in their order."""
    table, testing, rng = inputs.table, discovery.draw.testing, inputs.rng("pictures")

    def pictures(rows: Ints) -> Iterator[Picture]:
        for row in rows[np.linspace(0, len(rows) - 1, min(_PER_ROW, len(rows))).round().astype(int)]:
            try:
                content = jpeg(read_image(table.root / table.paths[row]), _SIDE)
            except UnreadableImageError:  # it has gone since it was extracted
                continue
            predicted = outcomes.original.labels[row]
            yield Picture(content, table.ids[row], inputs.classifier.classes[predicted], predicted == table.labels[row])

    for finding, members in zip(discovery.findings[:_MOST_SLICES], outcomes.members, strict=False):
        if finding.status != "rejected":
            label = finding.candidate.label
            rest = np.setdiff1d(testing if label is None else testing[table.labels[testing] == label], members.rows)
            inside = members.rows[np.isin(members.rows, testing)]
            yield Gallery(tuple(pictures(inside)), tuple(pictures(rng.permutation(rest))))
