"""The merge step. Causes are taken in order of preference, and each that overlaps an earlier one becomes part of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, centre_within
from ladder_ray.core.examples import Examples
from ladder_ray.core.slices import Finding, Slice
from ladder_ray.core.statistics import auroc
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.slice_test import Memberships

_SAME_MEMBERS = 0.95  # the share of images on which a phrase must agree with a clear confounder, to speak for it


def merged(causes: Sequence[Cause], memberships: Memberships, pooled: Examples) -> list[Cause]:
    overlaps, kept = _Overlaps(memberships, pooled), list[Cause]()
    named = [cause for cause in causes if _is_a_named_shortcut(cause)]
    for cause in sorted(causes, key=lambda cause: _preference(cause, named, pooled)):
        places = [
            place
            for place, host in enumerate(kept)
            if host.weak and _may_join(cause, host, many_classes=len(np.unique(pooled.labels)) > 2)
        ]
        amounts = {place: overlaps.of(cause, kept[place]) for place in places}
        # Many causes together hold most errors, so one that was tested given the others is compared with each alone.
        untested = [kept[place] for place in places if not _were_both_selected(cause, kept[place])]
        together = overlaps.shared_errors(cause.weak, [part for host in untested for part in host.weak])
        if amounts and max(together, *amounts.values()) > THRESHOLDS.same_cause:
            place = max(amounts, key=amounts.__getitem__)
            kept[place] = _absorbed(kept[place], cause, overlaps)
        else:
            kept.append(cause)
    return [_with_a_common_name(cause) if cause.attribute.subgroup else cause for cause in kept]


def _is_a_named_shortcut(cause: Cause) -> bool:
    attribute = cause.attribute
    return cause.opposed and bool(attribute.clause) and attribute.source != "property" and not cause.is_confounder


def _is_vague(cause: Cause) -> bool:
    """Whether it is a confounder of which little is known: it has no name, and no edit."""
    return bool(cause.confounder and not (cause.attribute.clause or cause.confounder.edit))


def _may_join(cause: Cause, host: Cause, *, many_classes: bool) -> bool:
    """Images from one class's site lack another's, so the two share their errors and yet are two causes."""
    if many_classes and cause.tells and host.tells and cause.tells.label != host.tells.label:
        return False
    if not cause.confounder:
        return True
    # Each confounder has its own edit, and the search has shown that it differs from the others.
    return not host.confounder and (_is_a_named_shortcut(host) or (_is_vague(cause) and bool(host.attribute.clause)))


def _were_both_selected(cause: Cause, host: Cause) -> bool:
    """A kind counts as selected, except beside what is said of its class alone."""
    if host.attribute.source == "kinds" and cause.label == host.label:
        return False
    return not any(other.attribute.subgroup or other.is_confounder for other in (cause, host))


def _likeness_of_names(cause: Cause, host: Cause) -> float:
    """1 if the host says the same of the cause's class. For two kinds of one class, the cosine between their names.

    Two scorers for "a man", or for "a fox" and "a red fox", may share few images.
    """
    said = {part.attribute.clause for part in host.weak if part.label in (None, cause.label)}
    if cause.attribute.clause and cause.attribute.clause in said:
        return 1.0
    first, second = cause.attribute.description, host.attribute.description
    are_kinds = cause.attribute.source == host.attribute.source == "kinds" and cause.label == host.label
    return float(first.direction @ second.direction) if are_kinds and first and second else 0.0


def _preference(cause: Cause, named: Sequence[Cause], pooled: Examples) -> tuple[int, float]:
    """Words such as "in a forest" say more than a confounder's scorer, unless that is a mark or is clearly sharper."""
    if confounder := cause.confounder:
        members = confounder.scorer.holds(pooled.observed)
        agreements = [np.mean(other.attribute.scorer.holds(pooled.observed) == members) for other in named]
        has_words = any(max(agreement, 1 - agreement) >= _SAME_MEMBERS for agreement in agreements)
        is_a_mark = confounder.edit and confounder.edit.is_local and confounder.edit.names_it
        if is_a_mark or (confounder.is_clear and not has_words):
            return 0, 0
        return (4, 1) if _is_vague(cause) else (2, 0)
    if cause.attribute.subgroup:
        return 5, -cause.excess_errors
    if cause.attribute.source == "kinds":  # a fox says more than its colour does
        return 3, -cause.excess_errors
    return (1 if _is_a_named_shortcut(cause) else 4), 0


class _Overlaps:
    def __init__(self, memberships: Memberships, pooled: Examples) -> None:
        self._memberships, self._pooled = memberships, pooled
        self._scores: dict[str, Floats] = {}

    def of(self, cause: Cause, host: Cause) -> float:
        """From 0 to 1: the share of the cause's errors that the host holds, or how well its score finds the images.

        The second does not count between attributes that were selected, since each was tested given the others.
        """
        shared = max(self.shared_errors(cause.weak, host.weak), _likeness_of_names(cause, host))
        if cause.answer is not None:  # it may lie within a broad cause, and still have a fault of its own
            return min(shared, self.shared_errors(host.weak, cause.weak))
        if _were_both_selected(cause, host):
            return shared
        return max(shared, self._separation(cause.weak or cause.findings, host))

    def shared_errors(self, slices: Sequence[Slice], others: Sequence[Slice]) -> float:
        """The share of the slices' errors that the others hold, beyond what chance gives them in the same strata."""
        labels = self._memberships.labels_of(slices)
        if not set(labels).intersection(self._memberships.labels_of(others)):
            return 0.0
        contrast, held = self._memberships.contrast(slices), self._memberships.contrast(others, labels).members
        wrong = contrast.members & contrast.errors
        beyond_chance = centre_within(held, contrast.strata)[wrong]
        return float(beyond_chance.sum() / max((1 - held[wrong] + beyond_chance).sum(), 1e-9))

    def _separation(self, slices: Sequence[Slice], host: Cause) -> float:
        """Somers' D, or 2 AUROC - 1, with which the host's score tells the slices' members from the rest."""
        values, sizes = [], []
        for part in slices:
            rows = np.flatnonzero(part.scope(self._pooled))
            # A cell may hold many ordinary images beside those that give it its direction, so two meet on those alone.
            members = (self._in_any_class(part) > 0 if host.attribute.subgroup else self._members(part))[rows]
            found = auroc(members, self._weak_side(host)[rows])
            values.append(2 * found.value - 1 if found else 0)
            sizes.append(max(members.sum(), 1))
        return float(np.average(values, weights=sizes))

    def _members(self, part: Slice) -> Bools:
        return self._scores_of(part) > 0

    def _scores_of(self, part: Slice) -> Floats:
        """Over the pooled images, and NaN outside the slice's class."""
        if part.key not in self._scores:
            rows = np.flatnonzero(part.scope(self._pooled))
            self._scores[part.key] = np.full(len(self._pooled), np.nan, np.float32)
            self._scores[part.key][rows] = part.attribute.scorer(self._pooled.observed.take(rows))
        return self._scores[part.key]

    def _weak_side(self, host: Cause) -> Floats:
        """Scores that are high on the weak side of each class, and level in the classes that the host does not hurt."""
        if host.attribute.subgroup:
            return self._in_any_class(host)
        key = f"weak side of {host.key}"
        if key not in self._scores:
            self._scores[key] = np.nan_to_num(np.fmax.reduce([self._scores_of(part) for part in host.weak]))
        return self._scores[key]

    def _in_any_class(self, subgroup: Slice) -> Floats:
        """1 for the images that lie over half as far as the subgroup does from their own class, in its direction."""
        key = f"{subgroup.key} in any class"
        if key not in self._scores:
            members, features, labels = self._members(subgroup), self._pooled.observed.features, self._pooled.labels
            # The small side of each product is centred, which spares a copy of the features.
            weights = centre_within(members, labels) / max(members.sum(), 1)
            direction = weights.astype(features.dtype) @ features
            along = centre_within(features @ direction, labels)
            self._scores[key] = np.asarray(along > direction @ direction / 2, np.float32)
        return self._scores[key]


def _absorbed(host: Cause, cause: Cause, overlaps: _Overlaps) -> Cause:
    """Subgroups that are alike lie side by side. Any other cause's slices repeat those of its host.

    Of two selected attributes, the second is only other words for the first.
    """
    if host.attribute.subgroup:
        return replace(host, findings=host.findings + cause.findings)

    def repeating(finding: Finding) -> Finding:
        if finding.status != "confirmed":
            return finding
        return replace(finding, overlaps=max(host.weak, key=lambda part: overlaps.shared_errors([finding], [part])).key)

    findings = host.findings
    # A noun that only follows another cause, as "a flag" follows a colour, would be an untrue name for its images.
    is_a_stand_in = cause.attribute.source == "kinds" and host.attribute.source != "kinds"
    if cause.attribute.clause and not (cause.attribute.subgroup or is_a_stand_in):
        alias = cause.attribute.clause
        findings = tuple(
            replace(part, attribute=replace(part.attribute, also=(*part.attribute.also, alias))) for part in findings
        )
    if not _were_both_selected(cause, host):
        findings += tuple(map(repeating, cause.findings))
    return replace(host, findings=findings, confounder=host.confounder or cause.confounder)


def _with_a_common_name(cause: Cause) -> Cause:
    """Several subgroups keep the name of the first if that is the name of most of them."""
    if len(cause.findings) == 1:
        return cause
    agreeing = sum(finding.attribute.clause == cause.attribute.clause for finding in cause.findings)
    attribute = cause.attribute if 2 * agreeing > len(cause.findings) else replace(cause.attribute, clause="")
    return replace(cause, attribute=attribute, label=None)
