"""Carry `repair.fair` and `repair.forbid` from the causes that the user saw to the same causes of this audit."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ladder_ray.auditing.records import Discovery, Output
from ladder_ray.auditing.results.causes import images_having, rules
from ladder_ray.auditing.results.predictions import predict_all
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.marks import MARKS, AuditCauses, CauseImages, dropped_note, follow, stamp_of
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Ids
from ladder_ray.run.marks import causes_stage, hashed, read_causes, stamp_of_findings
from ladder_ray.run.runs import RunFolder


def with_marks_followed(
    run: RunFolder, found: Sequence[tuple[Output, Discovery]], ids: Sequence[Ids], settings: Settings
) -> tuple[Settings, list[str]]:
    """The settings with this audit's ids, and a note on each mark that has moved or is dropped.

    An id with no stamp is that of the results that the run still holds, since those are what the user has read.
    """
    stamped = _remember_causes(run)
    if not (settings.repair.fair or settings.repair.forbid):
        return settings, []
    now, notes, followed = _causes(found, ids), list[str](), dict[str, tuple[str, ...]]()
    for kind in MARKS:
        marks = [stamped.get(mark, mark) for mark in getattr(settings.repair, kind)]
        successors = follow(marks, now, lambda stamp: causes_stage(run, stamp).load())
        for mark, successor in zip(marks, successors, strict=True):
            if successor is None:
                notes.append(dropped_note(kind, mark))
            elif successor != (earlier := mark.partition("@")[0]):
                notes.append(f"{earlier} of an earlier audit is now {successor}, and repair.{kind} has followed it.")
        followed[kind] = tuple(dict.fromkeys(filter(None, successors)))
    _check(followed["fair"], followed["forbid"], [cause.id for cause in now.causes])
    return settings.model_copy(update={"repair": settings.repair.model_copy(update=followed)}), notes


def _remember_causes(run: RunFolder) -> dict[str, str]:
    """Keep the causes of the results that are about to be replaced. Return each one's id with its stamp."""
    try:
        findings = run.last_findings()
    except InputError:  # this is the run's first audit
        return {}
    stamp = stamp_of_findings(findings)
    if findings.causes:
        with suppress(InputError):  # its tables are damaged, so its marks hold only if the causes stay as they are
            causes_stage(run, stamp).commit(read_causes(run, findings))
    return {cause.id: f"{cause.id}@{stamp}" for cause in findings.causes}


def _causes(found: Sequence[tuple[Output, Discovery]], ids: Sequence[Ids]) -> AuditCauses:
    causes, sizes, images = list[CauseImages](), dict[str, int](), []
    for (output, discovery), numbering in zip(found, ids, strict=True):
        features, table = output.features, output.features.table
        candidates = [*(finding.candidate for finding in discovery.findings), *rules(discovery)]
        having = images_having(discovery, predict_all(features, None, candidates))
        for key, cause, members in zip(numbering.causes, discovery.causes, having, strict=True):
            name = cause.name(output.classifier.classes.names)
            causes.append(CauseImages(key, name, output.name, hashed(table.ids[members.rows])))
            sizes[key] = int(np.isin(features.val, members.rows).sum())
        images.append(hashed(table.ids[features.shards.readable]))
    causes.sort(key=lambda cause: int(cause.id.removeprefix("c")))
    stamp = stamp_of((cause.id, cause.name, sizes[cause.id]) for cause in causes)
    return AuditCauses(stamp, np.unique(np.concatenate(images)), tuple(causes))


def _check(fair: Sequence[str], forbid: Sequence[str], causes: Sequence[str]) -> None:
    if unknown := [mark for mark in (*fair, *forbid) if mark not in causes]:
        raise InputError(
            f'repair.fair and repair.forbid take the ids of causes, and this audit has no "{unknown[0]}". '
            f"Its causes are: {some(causes) or 'none'}."
        )
    if both := [mark for mark in fair if mark in forbid]:
        raise InputError(f"{both[0]} is in both repair.fair and repair.forbid. Clear one, as with repair.fair=null.")
