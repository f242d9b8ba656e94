"""ImageNet's classes, by synset and by description, wherever a model has them among its outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import timm.data

from ladder_ray.core.classes import Classes

_MOST = 0.9  # the share of ImageNet's names that must match, since libraries spell a few differently


@cache
def imagenet(subset: str = "imagenet-1k") -> Classes:
    known = timm.data.ImageNetInfo(subset)
    return described_classes(known.label_names(), known.label_descriptions())


def described_classes(
    labels: Sequence[str], descriptions: Sequence[str], aliases: Mapping[str, int] | None = None
) -> Classes:
    """A word that starts two descriptions, as "crane" and "maillot" do, is an alias of neither class."""
    classes, words = Classes.described(labels, descriptions), Counter(one.split(",")[0] for one in descriptions)
    every = {**(aliases or {}), **classes.aliases}
    return Classes(classes.names, {alias: at for alias, at in every.items() if words[alias] < 2 or alias in labels})


def classes_of(descriptions: Sequence[str]) -> Classes:
    """From a name for each output. ImageNet's may come in any order, or after others such as "background"."""
    known = timm.data.ImageNetInfo()
    synsets, full = known.label_names(), known.label_descriptions()
    repeats = Counter(full)
    places = {one: at for at, one in enumerate(full) if repeats[one] == 1}
    found = {at: places[one] for at, one in enumerate(descriptions) if one in places}
    if len(set(found.values())) < _MOST * len(full):
        if len(set(descriptions)) == len(descriptions) or "" in descriptions:
            return Classes.listed(descriptions)
        return described_classes(list(map(str, range(len(descriptions)))), descriptions)
    ((shift, count),) = Counter(at - place for at, place in found.items()).most_common(1)
    if count > _MOST * len(full):  # the few that are spelt otherwise, or that share a name, go by their position
        rest = set(range(len(full))) - set(found.values())
        found = {place + shift: place for place in rest} | found
    labels = [synsets[found[at]] if at in found else str(at) for at in range(len(descriptions))]
    own = {one: at for at, one in enumerate(descriptions) if descriptions.count(one) == 1}
    names = [full[found[at]] if at in found else one for at, one in enumerate(descriptions)]
    return described_classes(labels, names, own)
