"""The sources of attributes. docs/development.md shows how to add one.

Those in `SOURCES` give a score for each image, and the search chooses where to cut it. `kinds`, `subgroups`,
`confounders` and the finders in `baselines` give sets of images that are already cut.
"""

from collections.abc import Callable, Iterable

from ladder_ray.discover.sources import casts, clusters, columns, concepts, language_model, measures, phrases
from ladder_ray.discover.sources.proposal import Proposal
from ladder_ray.discover.val import Val

SOURCES: list[Callable[[Val], Iterable[Proposal]]] = [
    columns.propose,
    measures.propose,
    casts.propose,
    phrases.propose,
    clusters.propose,
    language_model.propose,
    concepts.propose,
]
