"""The rules by which the repaired model flags slices. It can read only its own features and a few measurements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate, Cause, Finding
from ladder_ray.core.splits import random_stream
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.repairs.slice_rules import can_learn, refit_rule
from ladder_ray.run.shards import Shards

_LEARNT = ("confounder", "concept")
_MOST_FOR_A_RULE = 20_000  # images to fit a slice's rule to again, which bounds the memory that it takes


def bundle_rules(features: ImageFeatures, new: Shards, findings: Sequence[Finding], seed: int) -> Iterator[Rule]:
    """Fit a confirmed slice's rule to the `new` features, for the same members, if it read other features.

    A confounder's or a concept's is fitted too, where the features show it.
    """
    for one in findings:
        yield _carried(features, new, one.candidate, seed) if one.status == "confirmed" else one.candidate.rule


def cause_rules(features: ImageFeatures, new: Shards, causes: Sequence[Cause], seed: int) -> Iterator[Rule]:
    """The same for each cause's attribute, in images of any class."""
    for attribute in (one.attribute for one in causes):
        yield attribute.rule if attribute.subgroup else _carried(features, new, replace(attribute, label=None), seed)


def _carried(features: ImageFeatures, new: Shards, candidate: Candidate, seed: int) -> Rule:
    labels, val, label, rule = features.table.labels, features.val, candidate.label, candidate.rule
    if rule.needs not in _LEARNT and (new is features.shards or rule.needs != "features"):
        return rule
    rows = val if label is None else val[labels[val] == label]
    rows = rows[uniform_sample(labels[rows], _MOST_FOR_A_RULE, random_stream(seed, "refit"))]
    vectors, members = new.read("vector", rows), rule.holds(features.observed(rows))
    return refit_rule(vectors, members) if rule.needs == "features" or can_learn(vectors, members) else rule
