"""What has been saved, whether the run has it yet, and what is wrong with the files. Each file stands alone."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.marks import dropped_note
from ladder_ray.data.cells import class_key
from ladder_ray.data.columns import id_key
from ladder_ray.data.labels import ClassLookup
from ladder_ray.run.findings import Record
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.review import ListedCorrection
from ladder_ray.viewer.workspace import OpenOutput, Workspace

_MOST_PROBLEMS = 10  # rows that are named
T = TypeVar("T")


class KeptName(Record):
    id: str
    name: str
    kept_from: str | None


class Review(Record):
    folder: str
    corrections: list[tuple[str, str]]  # an id and a class
    kept: tuple[KeptName, ...]
    fair: tuple[str, ...]
    # The rest are by the kind of file: "corrections", "kept" or "fair". One that cannot be read has only problems.
    uses: dict[str, str]  # what to type to bring the run up to date with it
    out_of_date: dict[str, bool | None]  # None if the run does not record what it was given
    problems: dict[str, list[str]]


def saved(opened: OpenOutput) -> Review:
    workspace, folder = opened.workspace, opened.workspace.review
    uses, out_of_date, problems = dict[str, str](), dict[str, bool | None](), dict[str, list[str]]()

    def read(kind: str, reader: Callable[[], T]) -> T | None:
        try:
            return reader()
        except InputError as error:
            problems[kind] = [str(error)]
            return None

    def command(*options: str) -> str:
        """It clears any setting that names a deleted file, which would stop the repair."""
        cleared = [
            word for key in folder.deleted() if f"{key}=null" not in options for word in ("--set", f"{key}=null")
        ]
        return shlex.join(["ladder", "repair", str(workspace.run.root), *options, *cleared])

    def setting(key: str, file: Location | None) -> str:
        return command("--set", f"{key}={file or 'null'}")

    if (listed := read("corrections", folder.listed_corrections)) is not None:
        uses["corrections"] = setting("data.corrections", folder.corrections_in_force)
        out_of_date["corrections"] = _corrections_differ(listed, workspace)
        problems["corrections"] = _first(list(_mistakes(listed, workspace)))
    if (kept := read("kept", folder.kept)) is not None:
        uses["kept"] = setting("slices.file", folder.slices_in_force if kept else None)
        out_of_date["kept"] = _slices_differ(kept, workspace)
    fair = list[str]()
    if marks := read("fair", folder.marks):
        followed = dict(zip(marks["fair"], workspace.follow(marks["fair"]), strict=True))
        fair = [cause for cause in followed.values() if cause]
        if folder.fair_file.is_file():
            uses["fair"] = command("--config", str(folder.fair_file))
        out_of_date["fair"] = set(fair) != set(workspace.findings.settings.repair.fair)
        problems["fair"] = [dropped_note("fair", mark) for mark, cause in followed.items() if cause is None]
    return Review(
        folder=str(folder.root),
        corrections=list(opened.corrections(listed or []).items()),
        kept=tuple(KeptName(id=entry.id, name=entry.name, kept_from=entry.kept_from) for entry in kept or ()),
        fair=tuple(fair),
        uses=uses,
        out_of_date=out_of_date,
        problems={kind: messages for kind, messages in problems.items() if messages},
    )


def _corrections_differ(listed: Sequence[ListedCorrection], workspace: Workspace) -> bool | None:
    if workspace.applied is None:
        return None
    return {(id_key(row.id), class_key(row.label)) for row in listed} != workspace.applied


def _slices_differ(kept: Sequence[KeptSlice], workspace: Workspace) -> bool:
    in_run = {(entry.id, entry.name, entry.min_accuracy) for entry in workspace.findings.kept}
    return {(entry.id, entry.name, entry.min_accuracy) for entry in kept} != in_run


def _mistakes(listed: Sequence[ListedCorrection], workspace: Workspace) -> Iterator[str]:
    """A row that the run has taken already is sound, even if it is of a train image or calls a class by an alias."""
    if not listed:
        return
    outputs, first_rows = workspace.output_classes, dict[tuple[str, int], ListedCorrection]()
    lookups, unknown = list(map(ClassLookup, outputs)), workspace.unknown_ids([row.id for row in listed])
    for row in listed:
        is_taken = (id_key(row.id), class_key(row.label)) in (workspace.applied or ())
        output = next((place for place, lookup in enumerate(lookups) if lookup.find(row.label) is not None), None)
        if output is None and not is_taken:
            names = some([name for classes in outputs for name in classes.names])
            yield f'{row.place}: "{row.label}" is not one of the classes ({names}).'
        elif row.id in unknown and not is_taken:
            yield f'{row.place}: "{row.id}" is not the id of a val or test image of this run.'
        elif output is not None and (first := first_rows.setdefault((id_key(row.id), output), row)) is not row:
            yield f'{row.place}: "{row.id}" is already in {first.place}. List it once.'


def _first(messages: list[str]) -> list[str]:
    if len(messages) <= _MOST_PROBLEMS:
        return messages
    return [*messages[:_MOST_PROBLEMS], f"{len(messages) - _MOST_PROBLEMS:,} more rows have a mistake."]
