"""Finding the groups: in each view, follow the direction that tells a class until the images fall in two.

Colour and texture tell the class in most data, a little and by degrees. What marks a device or a mark is that there are
two kinds of image, with few in between. Everything is fitted on one half of the images, and tested on the other.

Many classes have too few images each to start from. The search then starts from the images that share a patch, and
from those that get one wrong answer. A group may then give several classes away together, or go with the errors.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import mutual_info_score

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by
from ladder_ray.core.mixture import fit_two_gaussians
from ladder_ray.core.ridge import leave_one_out
from ladder_ray.core.scorers import Mark
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.statistics import errors_p
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.core.views import VIEWS, Viewed
from ladder_ray.discover.class_association import class_told, classes_sharing
from ladder_ray.discover.draws import common_wrong_answers, is_drawn
from ladder_ray.discover.sources.confounders.repeated import sharing_a_patch

SAMPLE = 4000  # val images, in equal shares for the classes
FEWEST_TO_SEARCH = 40  # images of a class in the sample; with fewer, a half holds too few to show two kinds
MOST_CONFOUNDERS = 4  # which bounds the time of the edits
_FEATURES, _PENALTIES, _ROUNDS = 200, np.logspace(-3, 1, 9), 12  # of a scorer; chosen by trial
_WORTH_FOLLOWING = 0.18  # a direction's correlation with the class; the weakest group that is reported has about 0.3
_VALLEY = 0.7  # between two groups, the density must fall under this share of the lower one's
_ADDS_P = 0.005  # the p-value at which a group tells more of the class than the earlier ones do
_PARTIAL_SHARE, _AGREEING = 0.7, 0.85  # shares of what another view tells of the class, and of the images; by trial
_TYPICAL = 0.8  # the median depth from which images are not merely those at a group's edge; by trial


class Group(NamedTuple):
    scorer: Mark
    scores: Floats  # (n,)
    labels: tuple[int, ...]  # the classes that it gives away: one or, among many, several or none
    valley: float  # 0 if no image lies between it and the others
    p_value: float = 1.0
    in_pixels: Mark | None = None  # the clearest view of the same group that an edit can change
    views: tuple[tuple[str, float], ...] = ()  # each in which it was seen, and its valley there


class Searched(NamedTuple):
    """What is known of each image that is searched. All (n,)"""

    labels: Ints
    answers: Ints  # read only where the classes are many
    groups: Ints | None
    held_out: Bools

    @property
    def has_many_classes(self) -> bool:
        return len(np.unique(self.labels)) > FEW_CLASSES

    def drawn(self) -> list[Bools]:
        """The images that wrongly get each of the commonest wrong answers."""
        common = common_wrong_answers(self.labels, self.answers)
        return [is_drawn(self.labels, self.answers, answer) for answer in common]


def can_search(labels: Ints) -> bool:
    counts = np.bincount(labels)
    classes = np.count_nonzero(counts)
    return bool(classes > FEW_CLASSES or (classes >= 2 and counts.max() >= FEWEST_TO_SEARCH))


def has_groups_enough(labels: Ints, groups: Ints, rate: float) -> bool:
    """Whether a mark that tells a class without fail could pass its test, on these held-out images."""
    count = len(np.unique(groups))
    ways = max((math.comb(count, len(np.unique(groups[rows]))) for rows in rows_by(labels)), default=1)
    return ways >= 2 * MOST_CONFOUNDERS * len(VIEWS) / rate


def find_groups(images: Viewed, known: Searched, rate: float, rng: np.random.Generator) -> list[Group]:
    """Return the distinct groups that give a class away, the clearest first. By chance there is one at `rate`."""
    labels, held_out = known.labels, known.held_out
    searched = np.flatnonzero(np.bincount(labels) >= FEWEST_TO_SEARCH)
    if any(len(np.unique(labels[half])) < 2 for half in (held_out, ~held_out)):
        return []
    targets = labels == searched[: 1 if len(np.unique(labels)) == 2 else None, None]
    views = [_View(name, values, held_out) for name, values in images.views.items()]
    found, cells = list[Group](), np.zeros(len(labels), int)
    candidates = list(_by_header(images.appearance.headers))
    if known.has_many_classes:
        candidates += _across_classes(images, views, known)
    for _ in range(MOST_CONFOUNDERS):  # each round looks for what tells the class among images that are alike so far
        candidates += (
            one for view in views for wanted in targets for one in view.follow(centre_within(wanted, cells), wanted)
        )
        parted = [one for one in (_with_valley(*one, held_out) for one in candidates) if one.valley < _VALLEY]
        before, level = len(found), rate / MOST_CONFOUNDERS / max(2 * len(parted), 1)
        for one in _clearest_first(parted, labels, held_out):
            same = next((at for at, other in enumerate(found) if not _distinct(one.scores, other.scores)), None)
            if same is not None:
                found[same] = _with_view(found[same], one)
            elif len(found) < MOST_CONFOUNDERS and (new := _tested(one, known, found, level, rng)):
                found.append(_with_view(new._replace(p_value=min(1, new.p_value * rate / level)), new))
        if len(found) in (before, MOST_CONFOUNDERS):
            break
        candidates, cells = [], _cells(found, len(labels))
    return [_refitted(one, images, labels) for one in found]


def _across_classes(images: Viewed, views: Sequence["_View"], known: Searched) -> Iterator[tuple[Mark, Floats]]:
    starts, fitted = known.drawn(), ~known.held_out
    for members in sharing_a_patch(images.appearance.thumbnails[fitted]):
        starts.append(np.zeros(len(fitted), bool))
        starts[-1][fitted] = members
    for start in starts:
        for view in views:
            yield from view.follow(start - start[fitted].mean(), start)


def _clearest_first(groups: Sequence[Group], labels: Ints, held_out: Bools) -> list[Group]:
    """By their valleys. But one that tells the class far less than another view of it is a part, and comes last."""
    tells = [mutual_info_score(labels[held_out], one.scores[held_out] > 0) for one in groups]

    def is_a_part(at: int) -> bool:
        stronger = (other for other, amount in zip(groups, tells, strict=True) if amount * _PARTIAL_SHARE > tells[at])
        own = groups[at].scores
        return any(_nested(own > 0, other.scores > 0) and not _distinct(own, other.scores) for other in stronger)

    return [groups[at] for at in sorted(range(len(groups)), key=lambda at: (is_a_part(at), groups[at].valley))]


def _nested(one: Bools, other: Bools) -> bool:
    """Whether two partitions differ mostly one way. A view that mixes in the class errs on both sides instead."""
    other = other if np.mean(one == other) > 0.5 else ~other
    fewer, more = sorted(((one & ~other).sum(), (other & ~one).sum()))
    return bool(2 * fewer < more)


def _refitted(group: Group, images: Viewed, labels: Ints) -> Group:
    """Once a group has passed its test, its scorer may learn from both halves."""
    if (name := group.scorer.view) == "header":
        return group
    members, view = group.scores > 0, _View(name, images.views[name], np.zeros(len(labels), bool))
    scorer, scores = next(view.follow(members - members.mean(), np.isin(labels, group.labels)), group[:2])
    return group if _distinct(scores, group.scores) else group._replace(scorer=scorer, scores=scores)


def _cells(found: Sequence[Group], count: int) -> Ints:
    """Number the images by which of the groups they are in. -> (count,)"""
    return np.asarray(sum(((one.scores > 0) << at for at, one in enumerate(found)), np.zeros(count, int)))


class _View:
    def __init__(self, name: Any, values: Floats, held_out: Bools) -> None:
        self._name, self._values, self._fitted = name, values, ~held_out
        x = values[self._fitted]
        self._mean, self._scale = x.mean(axis=0), x.std(axis=0) + 1e-2 * x.std(axis=0).mean() + 1e-4
        self._x = (x - self._mean) / self._scale

    def follow(self, start: Floats, in_class: Bools) -> Iterator[tuple[Mark, Floats]]:
        """Regress `start`, which is centred. Then a mixture and a regression take turns, as in EM. Both are (n,)."""
        target, classes = start[self._fitted], in_class[self._fitted].astype(int)
        columns, weight, scores = self._regress(target)
        if scores @ target <= _WORTH_FOLLOWING * np.linalg.norm(scores) * np.linalg.norm(target):
            return
        posterior = None
        for _ in range(_ROUNDS):
            before, posterior = posterior, fit_two_gaussians(scores, classes, posterior).given_class
            if before is not None and np.abs(posterior - before).sum() < 1 / 2:
                break
            columns, weight, scores = self._regress(posterior - posterior.mean())
        upper = fit_two_gaussians(scores, classes, posterior).given_score > 0.5
        if min(upper.sum(), (~upper).sum()) >= THRESHOLDS.min_members:
            places, density = _density(scores, upper)
            weight = weight / self._scale[columns]
            bias = -float(self._mean[columns] @ weight + places[2:-2][np.argmin(density[2:-2])])
            yield (
                Mark(view=self._name, columns=" ".join(map(str, columns)), weights=weight, bias=bias),
                self._values[:, columns] @ weight + bias,
            )

    def _regress(self, target: Floats) -> tuple[Ints, Floats, Floats]:
        """Ridge regression on the features that go most with a centred target -> them, weights, leave-one-out scores"""
        columns = np.argsort(-np.abs(target.astype(np.float32) @ self._x), kind="stable")[:_FEATURES]
        x = self._x[:, columns].astype(np.float64)
        values, axes = np.linalg.eigh(x.T @ x)
        along, shrunk = x @ axes, values[:, None] + len(x) * _PENALTIES
        weights = (target @ along)[:, None] / shrunk
        fitted = along @ weights
        scores = leave_one_out(fitted, target[:, None] - fitted, along**2 @ (1 / shrunk))
        best = np.argmin(((scores - target[:, None]) ** 2).sum(axis=0))
        return columns, axes @ weights[:, best], scores[:, best]


def _by_header(headers: Floats) -> Iterator[tuple[Mark, Floats]]:
    for field, codes in enumerate(headers.T):
        values, counts = np.unique(codes, return_counts=True)
        common = np.flatnonzero(np.minimum(counts, len(codes) - counts) >= 2 * THRESHOLDS.min_members)
        # A code of 0 is an absent field, which makes the poorer name.
        for code in sorted(values[common].tolist(), key=lambda code: not code):
            yield (
                Mark(view="header", columns=str(field), weights=np.ones(1), bias=-0.5, code=code),
                (codes == code) - 0.5,
            )


def _density(scores: Floats, upper: Bools) -> tuple[Floats, Floats]:
    """Count the images near each of nine places, from the median of one side to that of the other. -> 2 x (9,)"""
    places, step = np.linspace(np.median(scores[~upper]), np.median(scores[upper]), 9, retstep=True)
    return places, np.exp(-(((scores[:, None] - places) / step) ** 2) / 2).sum(axis=0)


def _with_valley(scorer: Mark, scores: Floats, held_out: Bools) -> Group:
    """Measure the valley on the held-out images, where it must also be deeper than their counts vary by chance."""
    upper, valley = scores[held_out] > 0, 1.0
    if min(upper.sum(), (~upper).sum()) >= THRESHOLDS.min_members:
        density = _density(scores[held_out], upper)[1]
        low, peak = density[2:-2].min(), min(density[0], density[-1])
        valley = float(low / peak) if peak - low > 2 * np.sqrt(peak + low) else 1.0
    return Group(scorer, scores, (), valley)


def _distinct(one: Floats, other: Floats) -> bool:
    """Two views of one group disagree only at its edge. Two groups disagree on images that are typical of both."""
    differ = (one > 0) != (other > 0)
    differ = differ if differ.mean() < 0.5 else ~differ
    if differ.sum() < THRESHOLDS.min_members:
        return False
    return all(np.median(_depth(scores)[differ]) > _TYPICAL for scores in (one, other))


def _depth(scores: Floats) -> Floats:
    """Each image's distance from the threshold, as a share of the median distance on its own side."""
    depth = np.abs(scores)
    for side in filter(np.any, (scores > 0, scores <= 0)):
        depth[side] /= max(np.median(depth[side]), 1e-12)
    return depth


def _with_view(group: Group, same: Group) -> Group:
    agreement = np.mean((group.scores > 0) == (same.scores > 0))
    if max(agreement, 1 - agreement) < _AGREEING:
        return group
    group = group._replace(views=(*group.views, (same.scorer.view, same.valley)))
    if group.in_pixels or not same.scorer.reads_pixels:
        return group
    return group._replace(in_pixels=same.scorer if agreement > 0.5 else same.scorer.opposite())


def _tested(
    group: Group, known: Searched, earlier: Sequence[Group], level: float, rng: np.random.Generator
) -> Group | None:
    """Return the side of the group that gives a class away on the held-out images, beyond what the `earlier` do."""
    held_out = known.held_out
    cells, labels = _cells(earlier, len(held_out))[held_out], known.labels[held_out]
    groups = None if known.groups is None else known.groups[held_out]
    sides = (group, group._replace(scorer=group.scorer.opposite(), scores=-group.scores))
    for side in sides:
        members = side.scores[held_out] > 0
        if (label := class_told(members, labels)) is not None:
            if earlier and errors_p(members, labels == label, cells, groups, _ADDS_P, rng) > _ADDS_P:
                return None
            p = errors_p(members, labels == label, 0 * cells, groups, level, rng)
            return side._replace(labels=(label,), p_value=p) if p <= level else None
    if not known.has_many_classes:
        return None
    return _tested_across_classes(min(sides, key=lambda side: np.sum(side.scores > 0)), known, earlier, level, rng)


def _tested_across_classes(
    group: Group, known: Searched, earlier: Sequence[Group], level: float, rng: np.random.Generator
) -> Group | None:
    """It must keep to the classes that had it in the first half, or go with the errors, or with one wrong answer."""
    labels, held_out, members = known.labels, known.held_out, group.scores > 0
    sharing = np.isin(labels, classes_sharing(members[~held_out], labels[~held_out]))
    cells = _cells(earlier, len(labels))  # or any group that holds an earlier one would pass
    outcomes = [
        (sharing, cells),
        *((wrong, labels * 2**MOST_CONFOUNDERS + cells) for wrong in (labels != known.answers, *known.drawn())),
    ]
    groups, level = None if known.groups is None else known.groups[held_out], level / len(outcomes)
    p_values = [
        errors_p(members[held_out], outcome[held_out], strata[held_out], groups, level, rng)
        for outcome, strata in outcomes
    ]
    if min(p_values) > level:
        return None
    shared = classes_sharing(members, labels) if p_values[0] <= level else ()
    if not shared and min(p_values[1:]) > level:
        return None
    return group._replace(labels=shared, p_value=min(p_values) * len(outcomes))
