"""Other slice finders and controls, to compare with. Their candidates are named and confirmed as any others are."""

from collections.abc import Mapping
from functools import partial

from ladder_ray.core.examples import Examples, Half
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import DiscoverSettings, FinderName
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.finders.controls import k_means, least_confident, random_groups
from ladder_ray.discover.finders.directions import dim, svm_direction
from ladder_ray.discover.finders.keywords import bias_to_text
from ladder_ray.discover.finders.mixtures import amplified_head, domino, facts
from ladder_ray.discover.finders.search import Finder, Search
from ladder_ray.discover.propose import Proposals
from ladder_ray.discover.worded import Words

FINDERS: Mapping[FinderName, Finder] = {
    "domino": domino,
    "facts": facts,
    "svm": svm_direction,
    "dim": dim,
    "k-means": k_means,
    "confidence": least_confident,
    "random": random_groups,
}


def propose_by_finder(half: Half, head: Heads, words: Words | None, settings: DiscoverSettings, seed: int) -> Proposals:
    if settings.finder == "b2t":
        assert words, "the settings refuse it without an encoder"
        return Proposals(tuple(one for label in half.labels for one in bias_to_text(words, half.of(label), label)), ())
    if settings.finder == "facts":
        head = amplified_head(half.of(None), head)
    job = partial(_of_class, Search(head, len(half.labels), settings.output_weight, seed), settings)
    found = half.each(dict.fromkeys(half.labels, job))
    named = (words.named(some, label) if words else some for label, some in found.items())
    return Proposals(tuple(one for some in named for one in some), ())


def _of_class(search: Search, settings: DiscoverSettings, examples: Examples) -> list[Candidate]:
    if len(examples) < settings.min_images or not examples.observed.features.std(axis=0).any():
        return []
    rules = FINDERS[settings.finder](examples, search)[: settings.candidates]
    return [
        Candidate(int(examples.labels[0]), settings.finder, f"in subgroup {place}", rule, subgroup=place)
        for place, rule in enumerate(rules, 1)
    ]
