"""The marks `repair.fair` and `repair.forbid`. They name causes by key or by id, which holds for one audit only.

So a mark may carry the stamp of its audit, as in `c2@STAMP`, and it then follows its cause's images to a later audit.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest

MARKS: tuple[Literal["fair", "forbid"], ...] = ("fair", "forbid")
STAMP_COMMENT = "# These ids hold only for the audit whose causes have the hash "
# Causes of two audits are one if having them correlates this much, over the images that the audits share.
_SAME_CAUSE, _SAME_CAUSE_IF_NAMED_ALIKE = 0.9, 0.7


@dataclass(frozen=True)
class CauseImages:
    id: str
    name: str
    output: str | None
    images: Ints  # hashes of the ids of the images that have its attribute
    key: str = ""


@dataclass(frozen=True)
class AuditCauses:
    """Released runs hold this record, so its fields must stay readable."""

    stamp: str
    images: Ints  # hashes of the ids of all the audit's images
    causes: tuple[CauseImages, ...]


def stamp_of(causes: Iterable[tuple[str, str, int | None]]) -> str:
    """From each cause's id, its name, and the number of val images that have its attribute."""
    return digest(list(causes))


def stamped(settings: Mapping[str, object], config: bytes) -> dict[str, object]:
    """The dotted settings of a config file, whose marks carry any stamp that the file has in a comment."""
    result = dict(settings)
    if comment := re.search(re.escape(STAMP_COMMENT.encode()) + rb"([0-9a-f]+)", config):
        for key in (f"repair.{kind}" for kind in MARKS):
            if value := settings.get(key):
                ids = value if isinstance(value, list) else [value]
                result[key] = [f"{cause}@{comment[1].decode()}" for cause in ids]
    return result


def follow(marks: Sequence[str], now: AuditCauses, stored: Callable[[str], AuditCauses | None]) -> list[str | None]:
    """Each mark's id in the audit `now`, or None if its cause is not there. One with no stamp is returned as it is."""
    parts = [mark.partition("@") for mark in marks]
    successors = {stamp: _successors(stamp, stored(stamp), now) for stamp in {part[2] for part in parts} if stamp}
    return [successors[stamp].get(cause) if stamp else cause for cause, _, stamp in parts]


def dropped_note(kind: str, mark: str) -> str:
    return (
        f"repair.{kind} named {mark.partition('@')[0]} of an earlier audit, and no cause of this one is known to have "
        "the same images, so that mark was dropped. If the cause is here, mark it again."
    )


def _successors(stamp: str, earlier: AuditCauses | None, now: AuditCauses) -> dict[str, str]:
    """The id now of each earlier cause that is still there. Each of the two must be the other's closest."""
    if stamp == now.stamp and (earlier is None or _names_differ(now)):
        return {cause.id: cause.id for cause in now.causes}
    if earlier is None or not (earlier.causes and now.causes):
        return {}
    shared = np.intersect1d(earlier.images, now.images)
    before = [np.intersect1d(cause.images, shared) for cause in earlier.causes]
    after = [np.intersect1d(cause.images, shared) for cause in now.causes]
    margins = np.full((len(before), len(after)), -np.inf)
    for row, old in enumerate(earlier.causes):
        for column, new in enumerate(now.causes):
            if old.output == new.output:
                needed = _SAME_CAUSE_IF_NAMED_ALIKE if old.name == new.name else _SAME_CAUSE
                overlap = _correlation(before[row], after[column], len(shared))
                margins[row, column] = 1 if old.key and old.key == new.key else overlap - needed
    return {
        earlier.causes[row].id: now.causes[column].id
        for row, column in enumerate(margins.argmax(axis=1))
        if margins[row, column] >= 0 and margins[:, column].argmax() == row
    }


def _names_differ(audit: AuditCauses) -> bool:
    """If not, two causes may have changed places and left the stamp as it was."""
    return len({cause.name for cause in audit.causes}) == len(audit.causes)


def _correlation(first: Ints, second: Ints, total: int) -> float:
    """The size of the phi coefficient of two sets among `total` images. An attribute and its absence are one cause."""
    both = len(np.intersect1d(first, second, assume_unique=True))
    variances = len(first) * (total - len(first)) * len(second) * (total - len(second))
    return float(abs(both * total - len(first) * len(second)) / variances**0.5) if variances else 0.0
