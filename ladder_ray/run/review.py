"""The folder in which the viewer saves a person's decisions, each in the file that a command takes.

Every change reads its file anew under a lock, and replaces it in one step. So neither a second viewer, nor an edit by
hand, nor a kill loses anything.
"""

import codecs
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from typing import NamedTuple

import pandas as pd
import yaml

from ladder_ray.core.classes import Classes
from ladder_ray.core.config import load_settings, read_config
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.marks import MARKS, STAMP_COMMENT
from ladder_ray.core.settings import Settings
from ladder_ray.data.columns import id_key
from ladder_ray.data.corrections import LabelList, label_sheet
from ladder_ray.data.labels import ClassLookup
from ladder_ray.data.strings import Column
from ladder_ray.run.findings import Findings
from ladder_ray.run.kept import KeptSlice, add_kept, read_kept, rename_kept
from ladder_ray.run.locks import locked
from ladder_ray.run.marks import stamp_of_findings
from ladder_ray.run.sheets import as_csv, unescaped

Follow = Callable[[Sequence[str]], list[str | None]]  # from marks to their ids in this audit, or None for each


class ConflictError(InputError):
    """Someone else has changed the same thing since it was shown."""


class ListedCorrection(NamedTuple):
    id: str
    label: str
    place: str  # such as "corrections.csv, row 3"


class ReviewFolder:
    def __init__(self, root: Location, settings: Settings, findings: Findings) -> None:
        """Until it has a file of its own, what the run's `settings` say stands in for it."""
        if root.is_file():
            raise InputError(f"{root} is a file. Give --review a folder.")
        self.root, self._settings, self._lock = root, settings, threading.Lock()
        self.corrections_file, self.slices_file = root / "corrections.csv", root / "slices.yaml"
        self.fair_file = root / "fair.yaml"
        self._stamp = stamp_of_findings(findings)

    @property
    def corrections_in_force(self) -> Location | None:
        return self._in_force(self.corrections_file, self._settings.data.corrections)

    @property
    def slices_in_force(self) -> Location | None:
        return self._in_force(self.slices_file, self._settings.slices.file)

    def deleted(self) -> list[str]:
        """The settings by which the run names a file of this folder that a person has since deleted."""
        data, slices = self._settings.data, self._settings.slices
        lost = {
            "data.corrections": data.corrections and not self.corrections_in_force,
            "slices.file": slices.file and not self.slices_in_force,
        }
        return [key for key, is_lost in lost.items() if is_lost]

    def listed_corrections(self) -> list[ListedCorrection]:
        """Every row that gives a label, whether or not it makes sense."""
        rows, places = self._corrections()
        return [ListedCorrection(*row) for row in zip(rows.id, rows.corrected, places, strict=True) if row[1]]

    def correct(self, key: str, label: str | None, shown: str | None, classes: Classes) -> None:
        """Set an image's correction, or with None clear it, provided that it is still the one that was `shown`.

        A multi-label model's image has a row for each output that is corrected.
        """
        with self._locked():
            rows, lookup = self._corrections()[0], ClassLookup(classes)
            same = rows.corrected[rows.id.map(id_key) == id_key(key)]
            known = {at: classes.names[one] for at, cell in same.items() if (one := lookup.find(cell)) is not None}
            if (now := next(iter(known.values()), None)) not in (shown, label):
                state = f'now says "{now}"' if now else "has been removed"
                raise ConflictError(f"The correction of {key} was changed elsewhere, and {state}. Yours was not saved.")
            if label is None and not any(same):
                return
            places = ([*known] or [*same.index[same == ""][:1]]) if classes.among_others else [*same.index]
            if not places:
                rows.loc[len(rows)], places = [key if title == "id" else "" for title in rows], [len(rows)]
            rows.loc[places, "corrected"] = ""  # if it was listed twice, it now has one label
            rows.loc[places[0], "corrected"] = label or ""
            self.corrections_file.write(_marked(rows), private=True)

    def kept(self) -> tuple[KeptSlice, ...]:
        file = self.slices_in_force
        return () if file is None or (file.is_file() and not file.info().size) else read_kept(file)

    def keep(self, kept: KeptSlice) -> None:
        """Keeping it again under the same name changes nothing."""
        with self._locked():
            if (same := next(filter(kept.is_same, self.kept()), None)) and same.name != kept.name:
                raise ConflictError(f'These images are already kept as {same.id}, "{same.name}".')
            add_kept(self._own_slices(), [kept])

    def rename(self, key: str, name: str) -> None:
        with self._locked():
            rename_kept(self._own_slices(), key, name)

    def marks(self) -> dict[str, tuple[str, ...]]:
        """The fair and the forbidden causes. Those of the file carry the stamp of the audit that they were made in."""
        listed = self._fair_settings()
        saved, remembered = load_settings(None, listed).repair, self._settings.repair
        return {kind: getattr(saved if f"repair.{kind}" in listed else remembered, kind) for kind in MARKS}

    def mark_fair(self, cause: str, fair: bool, follow: Follow) -> None:
        """A fair cause cannot be forbidden too, so any ban on it is lifted for as long as it is marked."""
        with self._locked():
            marks, listed = self.marks(), self._fair_settings()
            marked = [key for key in follow(marks["fair"]) if key and key != cause]
            listed["repair.fair"] = marked = [*marked, cause] if fair else marked
            if forbidden := self._settings.repair.forbid or marks["forbid"]:
                listed["repair.forbid"] = [key for key in follow(forbidden) if key and key not in marked]
            content = f"{STAMP_COMMENT}{self._stamp}.\n{yaml.safe_dump(listed, allow_unicode=True)}"
            self.fair_file.write(content.encode(), private=True)

    def export(self, rows: pd.DataFrame) -> Location:
        """Write a table under a name that is not yet taken, unless the last that was written is the same."""
        content = _marked(rows)
        with self._locked():
            taken = list(takewhile(Location.exists, map(self._selection_file, count(1))))
            if taken and taken[-1].is_file() and taken[-1].read() == content:
                return taken[-1]
            file = self._selection_file(len(taken) + 1)
            file.write(content, private=True)
        return file

    def _selection_file(self, number: int) -> Location:
        return self.root / f"selection-{number}.csv"

    def _in_force(self, own: Location, setting: str | None) -> Location | None:
        """Its own file, or else the run's. If the run names its own and a person has deleted that, there is none."""
        if own.is_file():
            return own
        return Location.of(setting) if setting and not Location.of(setting).is_at(own) else None

    def _own_slices(self) -> Location:
        """It starts as a copy of the run's own file, since it will take that one's place."""
        with locked(self.slices_file):  # `ladder keep` may be starting it too
            if not self.slices_file.is_file():
                earlier = self.slices_in_force if self.kept() else None
                self.slices_file.write(earlier.read() if earlier else b"", private=True)
        return self.slices_file

    def _fair_settings(self) -> dict[str, object]:
        return read_config(str(self.fair_file)) if self.fair_file.is_file() else {}

    def _corrections(self) -> tuple[pd.DataFrame, list[str]]:
        """With any columns that a person has added, and each row's place in its file."""
        file, encoding = self.corrections_in_force, self._settings.data.encoding
        if file is None:
            return pd.DataFrame(columns=["id", "corrected"], dtype=object), []
        if file is self.corrections_file:
            sheet = label_sheet(file, encoding)
            names = {sheet.header[sheet.find(name)]: name for name in ("id", "corrected")}
            columns = {names.get(title, title): sheet.column(title) for title in sheet.header}
        else:  # the run's own corrections are carried over, since this file will take their place
            earlier = LabelList.read(file, encoding)
            sheet, columns = earlier.sheet, {"id": Column.of(earlier.ids), "corrected": Column.of(earlier.labels)}
        rows = pd.DataFrame({title: [*map(unescaped, cells)] for title, cells in columns.items()}, dtype=object)
        return rows, [sheet.where(row) for row in range(len(sheet))]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            if not self.root.exists():  # one that the user has made may have other uses
                self.root.make_private_folder()
            with self._lock, locked(self.root / "review"):
                yield
        except OSError as error:
            raise InputError(
                f"Nothing can be saved in {self.root} ({first_line(error)}). Start the viewer with --review FOLDER."
            ) from error


def _marked(rows: pd.DataFrame) -> bytes:
    """With the mark of UTF-8, which overrules `data.encoding`."""
    return codecs.BOM_UTF8 + as_csv(rows)
