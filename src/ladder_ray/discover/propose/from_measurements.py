"""Candidates that need no encoder: measured properties of the images, and columns that the user names."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ladder_ray.core.examples import Examples
from ladder_ray.core.properties import PROPERTIES
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Candidate
from ladder_ray.discover.thresholds import WORTH_A_TEST, best_cut


def property_candidates(examples: Examples, label: int | None, limit: int) -> list[Candidate]:
    rules = (Rule("pixels", key=key, sign=sign) for key in PROPERTIES for sign in (-1, 1))
    return [
        Candidate(label, "property", f"{PROPERTIES[rule.key][rule.sign > 0]} ({_threshold_text(rule)})", rule)
        for rule in _strongest(rules, examples, limit)
    ]


def column_candidates(examples: Examples, label: int | None, limit: int) -> list[Candidate]:
    rules = _strongest(_column_rules(examples), examples, limit)
    return [Candidate(label, "column", _column_text(rule), rule) for rule in rules]


def _column_rules(examples: Examples) -> Iterator[Rule]:
    for key, values in examples.observed.columns.items():
        if values.dtype == object:
            yield from (Rule("column", key=key, value=value) for value in sorted(set(values.tolist())))
        else:
            yield from (Rule("column", key=key, sign=sign) for sign in (-1, 1))


def _strongest(rules: Iterable[Rule], examples: Examples, limit: int) -> list[Rule]:
    cuts = [(cut, rule) for rule in rules if (cut := best_cut(rule.score(examples.observed), examples))]
    cuts.sort(key=lambda pair: -pair[0].strength)
    return [replace(rule, threshold=cut.threshold) for cut, rule in cuts[:limit] if cut.strength >= WORTH_A_TEST]


def _threshold_text(rule: Rule) -> str:
    value = rule.sign * rule.threshold
    digits = 12 if rule.needs == "column" else 2 if value < 10 else 3
    text = np.format_float_positional(value, precision=digits, fractional=False, trim="-")
    return f"{rule.key} {'over' if rule.sign > 0 else 'under'} {text}"


def _column_text(rule: Rule) -> str:
    if rule.value is None:
        return f"with {_threshold_text(rule)}"
    return f'where {rule.key} is "{rule.value}"' if rule.value else f"where {rule.key} is missing"
