"""Published slice finders and controls, for comparison. Their candidates are named and confirmed like any others."""

from collections.abc import Mapping, Sequence
from functools import partial

from ladder_ray.core.examples import ByClass, Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import DiscoverSettings, FinderName
from ladder_ray.core.slices import Slice
from ladder_ray.discover.sources.baselines.controls import k_means, least_confident, random_groups
from ladder_ray.discover.sources.baselines.directions import dim, svm_direction
from ladder_ray.discover.sources.baselines.mixtures import amplified_head, domino, facts
from ladder_ray.discover.sources.baselines.search import Finder, Search
from ladder_ray.discover.sources.subgroups.decomposition import numbered_subgroups

FINDERS: Mapping[FinderName, Finder] = {
    "domino": domino,
    "facts": facts,
    "svm": svm_direction,
    "dim": dim,
    "k-means": k_means,
    "confidence": least_confident,
    "random": random_groups,
}


def find_slices(half: ByClass, head: Heads, settings: DiscoverSettings, seed: int) -> dict[int, Sequence[Slice]]:
    """Run the finder that the settings choose on each class, and return its unnamed candidates by class."""
    if settings.finder == "facts":
        head = amplified_head(half.of(None), head)
    job = partial(_of_class, Search(head, len(half.labels), settings.output_weight, seed), settings)
    return half.each(dict.fromkeys(half.labels, job))


def _of_class(search: Search, settings: DiscoverSettings, examples: Examples) -> Sequence[Slice]:
    if len(examples) < settings.min_images or not examples.observed.features.std(axis=0).any():
        return []
    scorers = FINDERS[settings.finder](examples, search)[: settings.candidates]
    return numbered_subgroups(settings.finder, scorers, int(examples.labels[0]))
