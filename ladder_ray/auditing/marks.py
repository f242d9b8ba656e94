"""Stage: carry `repair.fair` and `repair.forbid` from the causes that the user saw to the same causes of this audit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from ladder_ray.auditing.records import Discovery, TaskData
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.marks import MARKS, AuditCauses, CauseImages, dropped_note, follow, stamp_of
from ladder_ray.core.settings import Settings
from ladder_ray.engine.application import Application, Members, apply_all
from ladder_ray.run.marks import causes_stage, hashed, read_causes, stamp_of_findings
from ladder_ray.run.runs import RunFolder


def with_marks(
    run: RunFolder, tasks: Sequence[TaskData], discoveries: Sequence[Discovery], settings: Settings
) -> tuple[list[Discovery], Settings, list[str]]:
    """The causes with their marks, the settings with this audit's ids, and a note on each mark that moved or went.

    An id with no stamp is that of the results that the run still holds, since those are what the user has read.
    """
    stamped = _remember_causes(run)
    if not (settings.repair.fair or settings.repair.forbid):
        return list(discoveries), settings, []
    now, notes, followed = _causes(tasks, discoveries), list[str](), dict[str, tuple[str, ...]]()
    for kind in MARKS:
        marks = []
        for mark in getattr(settings.repair, kind):
            marks += [cause.id for cause in now.causes if cause.key == mark] or [stamped.get(mark, mark)]
        successors = follow(marks, now, lambda stamp: causes_stage(run, stamp).load())
        for mark, successor in zip(marks, successors, strict=True):
            if successor is None:
                notes.append(dropped_note(kind, mark))
            elif successor != (earlier := mark.partition("@")[0]):
                notes.append(f"{earlier} of an earlier audit is now {successor}, and repair.{kind} has followed it.")
        followed[kind] = tuple(dict.fromkeys(filter(None, successors)))
    _check(followed["fair"], followed["forbid"], [cause.id for cause in now.causes])
    marked = [_marked(discovery, {key: kind for kind in MARKS for key in followed[kind]}) for discovery in discoveries]
    return marked, settings.model_copy(update={"repair": settings.repair.model_copy(update=followed)}), notes


def _marked(discovery: Discovery, marks: Mapping[str, Literal["fair", "forbid"]]) -> Discovery:
    causes = [replace(cause, mark=marks.get(cause.id)) for cause in discovery.causes]
    return discovery.with_causes(causes, [cause.mark for cause in causes])


def _remember_causes(run: RunFolder) -> dict[str, str]:
    """Keep the causes of the results that are about to be replaced. Return their stamped ids, by id and by key."""
    try:
        findings = run.last_findings()
    except InputError:  # this is the run's first audit
        return {}
    stamp = stamp_of_findings(findings)
    if findings.causes:
        with suppress(InputError):  # its tables are damaged, so its marks hold only if the causes stay as they are
            causes_stage(run, stamp).commit(read_causes(run, findings))
    return {name: f"{cause.id}@{stamp}" for cause in findings.causes for name in (cause.id, cause.key)}


def _causes(tasks: Sequence[TaskData], discoveries: Sequence[Discovery]) -> AuditCauses:
    causes, sizes, images = list[CauseImages](), dict[str, int](), []
    for data, discovery in zip(tasks, discoveries, strict=True):
        features, table = data.features, data.features.table
        slices = [part for cause in discovery.causes for part in cause.having]
        ((_, members),) = apply_all(features, [Application(np.arange(len(table)), table.labels, slices)])
        for cause in discovery.causes:
            rows = Members.union([members[part.key] for part in cause.having]).rows
            name, key = cause.name(data.classes), cause.attribute.key
            causes.append(CauseImages(cause.id, name, data.task.name, hashed(table.ids[rows]), key))
            sizes[cause.id] = int(np.isin(features.val, rows).sum())
        images.append(hashed(table.ids[features.shards.readable]))
    causes.sort(key=lambda cause: int(cause.id.removeprefix("c")))
    stamp = stamp_of((cause.id, cause.name, sizes[cause.id]) for cause in causes)
    return AuditCauses(stamp, np.unique(np.concatenate(images)), tuple(causes))


def _check(fair: Sequence[str], forbid: Sequence[str], causes: Sequence[str]) -> None:
    if unknown := [mark for mark in (*fair, *forbid) if mark not in causes]:
        raise InputError(
            f'repair.fair and repair.forbid take the ids or the keys of causes, and this audit has no "{unknown[0]}". '
            f"Its causes are: {some(causes) or 'none'}."
        )
    if both := [mark for mark in fair if mark in forbid]:
        raise InputError(f"{both[0]} is in both repair.fair and repair.forbid. Clear one, as with repair.fair=null.")
