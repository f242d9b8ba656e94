"""Where a second run's classifier is worse or better than a first's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import some
from ladder_ray.core.statistics import paired_interval
from ladder_ray.engine.scoring import has_classes
from ladder_ray.lifecycle.comparison.pairing import Pairing
from ladder_ray.lifecycle.comparison.slices import Part, Slices
from ladder_ray.monitoring.differences import (
    adjusted,
    least_sign_flip_p,
    sign_flip_p,
    stands_out,
    strictest_level,
    unpaired_p,
)
from ladder_ray.report.formatting import capital
from ladder_ray.report.pictures import Picture
from ladder_ray.run.command_results import Compared, Comparison
from ladder_ray.run.findings import Skipped
from ladder_ray.run.kept import KeptSlice

_MOST_FOUND = 10  # of the slices that were searched for, in each direction
_PICTURES, _MOST_WITH_PICTURES = 16, 20


@dataclass(frozen=True)
class _Tested:
    pairing: Pairing
    slices: Slices
    part: Part
    q_values: tuple[float, float]  # of a loss, and of a gain


@dataclass(frozen=True)
class Differences:
    comparison: Comparison
    pairings: Sequence[Pairing]
    changed: Sequence[_Tested]  # the regressions, and then the gains

    def pictures(self) -> Mapping[str, Sequence[Picture]]:
        """Of what broke, by the regression's name."""
        shown = zip(self.comparison.regressions[:_MOST_WITH_PICTURES], self.changed, strict=False)
        return {record.name: _broken(one) for record, one in shown}


def compare(pairings: Sequence[Pairing], kept: Sequence[KeptSlice], most: int, rate: float) -> Differences:
    """A multi-label model has a pairing for each output."""
    sources = [Slices(pairing, kept, most, rate) for pairing in pairings]
    named = [list(slices.named()) for slices in sources]
    level = strictest_level(rate, sum(map(len, named)) + len(pairings))  # each may add its pooled classes
    parts = [
        (pairing, slices, part)
        for pairing, slices, own in zip(pairings, sources, named, strict=True)
        for part in (*_with_pool(pairing, own, level), *slices.searched())
    ]
    p_values = np.array([_p_values(pairing, part.members) for pairing, _, part in parts])
    for at, (_, _, part) in enumerate(parts):
        if part.only is not None:
            p_values[at, 1 - part.only] = 1
    q_values = adjusted(p_values, [part.scope is not None for _, _, part in parts]).tolist()
    tested = [_Tested(*one, q) for one, q in zip(parts, q_values, strict=True)]
    worse, better = (list(_significant(tested, p_values[:, side].tolist(), side, rate)) for side in range(2))
    others = (one for one in tested if one.part.scope is None and one.part.only is None and min(one.q_values) > rate)
    first, relabelled = pairings[0], sum(one.relabelled for one in pairings)
    undecided = dict.fromkeys(
        (
            *_without_their_classes(kept, pairings),
            *(gap for slices in sources for gap in slices.undecided),
            *_too_small(tested, level, rate),
        )
    )
    comparison = Comparison(
        runs=tuple(str(run.folder.root) for run in first.runs),
        paired=first.paired,
        regressions=tuple(map(_record, worse)),
        gains=tuple(map(_record, better)),
        unchanged=tuple(map(_record, others)),
        relabelled=relabelled,
        skipped=(*undecided, *dict.fromkeys(one for slices in sources for one in slices.skipped)),
        undecided=tuple(undecided),
        renamed={old: new for pairing in pairings for old, new in pairing.renamed.items()},
    )
    return Differences(comparison, pairings, [*worse, *better])


def _without_their_classes(kept: Sequence[KeptSlice], pairings: Sequence[Pairing]) -> Iterator[Skipped]:
    for entry in kept:
        if not any(has_classes(pairing.for_b(entry), pairing.runs[1].classes) for pairing in pairings):
            yield Skipped(what=f"The kept slice {entry.id}", why="B lacks a class of it.")


def _least_p(pairing: Pairing, rows: Ints) -> float:
    return least_sign_flip_p(pairing.right[0, rows], pairing.groups[rows]) if pairing.paired else 0.0


def _with_pool(pairing: Pairing, named: Sequence[Part], level: float) -> list[Part]:
    """The classes that are too small for any loss to reach the level are tested together as well."""
    is_small = [part.kind == "class" and _least_p(pairing, part.members) > level for part in named]
    if len(small := list(compress(named, is_small))) < 2:
        return list(named)
    rows = np.sort(np.concatenate([part.members for part in small]))
    pool = Part("class", f"the smallest classes together ({some([part.name for part in small], 3)})", rows)
    return [*(replace(part, pooled=pooled) for part, pooled in zip(named, is_small, strict=True)), pool]


def _too_small(tested: Sequence[_Tested], level: float, rate: float) -> Iterator[Skipped]:
    """Where B lost, among so few independent images that even the loss of all could not have been significant.

    Among many small classes some lose by chance. So one that is tested in a pool counts only if it is lost whole.
    """
    for test in tested:
        pairing, part = test.pairing, test.part
        if part.kind not in ("overall", "class", "kept") or test.q_values[0] <= rate:
            continue
        before, after = pairing.right[:, part.members].sum(axis=1)
        if after >= before or (least := _least_p(pairing, part.members)) <= level:
            continue
        if not part.pooled or (after == 0 and least <= rate):
            groups = len(np.unique(pairing.groups[part.members]))
            why = f"B gets {after:,} right and A {before:,}. They count as {groups:,}, too few to test. Audit more."
            yield Skipped(what=capital(part.name), why=why)


def _p_values(pairing: Pairing, rows: Ints) -> tuple[float, float]:
    right, groups = pairing.right[:, rows], pairing.groups[rows]
    if pairing.paired:
        return sign_flip_p(right[1].astype(int) - right[0], groups)
    if len(np.unique(pairing.is_b[rows])) < 2:
        return 1.0, 1.0
    return unpaired_p(right[0] | right[1], pairing.is_b[rows], pairing.labels[rows], groups)


def _significant(tested: Sequence[_Tested], p_values: Sequence[float], side: int, rate: float) -> Iterator[_Tested]:
    """The clearest first. One that was searched for is listed only if it is news beside those that are."""
    order = [tested[at] for at in np.argsort(p_values, kind="stable") if tested[at].q_values[side] <= rate]
    listed = [one for one in order if one.part.kind in ("kept", "cause")]
    searched = [one for one in order if one.part.scope is not None]
    most = len(listed) + _MOST_FOUND
    for one in searched:
        pairing, rows = one.pairing, np.arange(len(one.pairing))
        told = np.concatenate([rows[:0], *(other.part.members for other in listed if other.pairing is pairing)])
        left = np.setdiff1d(one.part.members, told)
        assert one.part.scope is not None
        members, scope = np.isin(rows, left), np.isin(rows, np.setdiff1d(one.part.scope, told))
        lost = (pairing.right[0].astype(float) - pairing.right[1]) * (1 - 2 * side)
        # Within classes, or a slice that holds much of a worse class would stand out for that alone.
        counts = np.maximum(np.bincount(pairing.labels, scope), 1)
        beyond = lost - (np.bincount(pairing.labels, lost * scope) / counts)[pairing.labels]
        level = rate / len(searched)
        is_new = 2 * lost[left].sum() > lost[one.part.members].sum() and _p_values(pairing, left)[side] <= level
        if is_new and stands_out(beyond, members, scope & ~members, pairing.groups, level) and len(listed) < most:
            listed.append(one)
    yield from (one for one in order if any(one is other for other in listed))
    yield from (one for one in order if one.part.kind in ("class", "overall"))


def _record(one: _Tested) -> Compared:
    pairing, part = one.pairing, one.slices.with_name(one.part)
    right, sizes = pairing.right[:, part.members], (pairing.rows[:, part.members] >= 0).sum(axis=1)
    a, b = (float(hits.sum() / size) if size else None for hits, size in zip(right, sizes, strict=True))
    gained, paired = right[1].astype(float) - right[0], {}
    if pairing.paired and len(gained):
        interval = paired_interval(gained, np.unique(pairing.groups[part.members], return_inverse=True)[1])
        paired = {"broken": int((gained < 0).sum()), "fixed": int((gained > 0).sum()), "interval": interval}
    names = {"name": part.name, "public_name": part.public_name or part.name, "kind": part.kind}
    return Compared.model_validate({**names, "size": sizes[1], "a": a, "b": b, "q_value": min(one.q_values), **paired})


def _broken(one: _Tested) -> list[Picture]:
    """Drawn at random from the images that B gets wrong and, where they are paired, A got right."""
    pairing, run, members = one.pairing, one.pairing.runs[1], one.part.members
    wrong = pairing.is_b & ~pairing.right[1] & (pairing.right[0] | (not pairing.paired))
    return run.pictures(run.table.ids[run.drawn(pairing.rows[1, members[wrong[members]]], _PICTURES)].tolist())
