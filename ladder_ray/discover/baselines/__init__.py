"""Published slice finders and controls, for comparison. Their candidates are named and confirmed like any others."""

from collections.abc import Mapping
from functools import partial

from ladder_ray.core.examples import ByClass, Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import DiscoverSettings, FinderName
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.baselines.controls import k_means, least_confident, random_groups
from ladder_ray.discover.baselines.directions import dim, svm_direction
from ladder_ray.discover.baselines.mixtures import amplified_head, domino, facts
from ladder_ray.discover.baselines.search import Finder, Search

FINDERS: Mapping[FinderName, Finder] = {
    "domino": domino,
    "facts": facts,
    "svm": svm_direction,
    "dim": dim,
    "k-means": k_means,
    "confidence": least_confident,
    "random": random_groups,
}


def find_slices(half: ByClass, head: Heads, settings: DiscoverSettings, seed: int) -> dict[int, list[Candidate]]:
    """Run the finder that the settings choose on each class, and return its unnamed candidates by class."""
    if settings.finder == "facts":
        head = amplified_head(half.of(None), head)
    job = partial(_of_class, Search(head, len(half.labels), settings.output_weight, seed), settings)
    return half.each(dict.fromkeys(half.labels, job))


def _of_class(search: Search, settings: DiscoverSettings, examples: Examples) -> list[Candidate]:
    if len(examples) < settings.min_images or not examples.observed.features.std(axis=0).any():
        return []
    rules = FINDERS[settings.finder](examples, search)[: settings.candidates]
    label = int(examples.labels[0])
    return [Candidate(label, settings.finder, f"in subgroup {n}", rule, subgroup=n) for n, rule in enumerate(rules, 1)]
