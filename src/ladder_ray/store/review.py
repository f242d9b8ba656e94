"""The folder in which the viewer saves a person's decisions, each in the file that a command takes.

Every change reads its file anew under a lock, and replaces it in one step. So neither a second viewer, nor an edit by
hand, nor a kill loses anything.
"""

import codecs
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock
import pandas as pd
import yaml

from ladder_ray.core.classes import Classes
from ladder_ray.core.config import load_settings, read_config
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.columns import id_key
from ladder_ray.data.corrections import LabelList
from ladder_ray.data.labels import ClassLookup
from ladder_ray.data.sources import open_table
from ladder_ray.store.findings import Findings
from ladder_ray.store.kept import KeptSlice, add_kept, read_kept, rename_kept
from ladder_ray.store.leases import HeldError, Lease
from ladder_ray.store.sheets import as_csv, unescaped

_SECONDS_FOR_THE_LOCK = 30
_STAMP = b"# These ids hold only for the audit whose causes have the hash "


class ConflictError(InputError):
    """Someone else has changed the same thing since it was shown."""


class ReviewFolder:
    def __init__(self, root: Location, settings: Settings, findings: Findings) -> None:
        """Until it has a file of its own, what the run's `settings` say stands in for it."""
        if root.is_file():
            raise InputError(f"{root} is a file. Give --review a folder.")
        self.root, self._settings, self._lock = root, settings, threading.Lock()
        self.corrections_file, self.slices_file = root / "corrections.csv", root / "slices.yaml"
        self.fair_file = root / "fair.yaml"
        self._stamp = _STAMP + f"{digest([(one.id, one.name, one.size) for one in findings.causes])}.\n".encode()

    def corrections(self, classes: Classes) -> dict[str, str]:
        """Those to one of these classes, by the id as the file spells it."""
        rows, lookup = self._corrections(), ClassLookup(classes)
        pairs = zip(rows.id, map(lookup.find, rows.corrected), strict=True)
        return {key: classes.names[label] for key, label in pairs if label is not None}

    def correct(self, key: str, label: str | None, shown: str | None, classes: Classes) -> None:
        """Set an image's correction, or with None clear it, provided that it is still the one that was `shown`.

        A multi-label model's image has a row for each output that is corrected.
        """
        with self._locked():
            rows, lookup = self._corrections(), ClassLookup(classes)
            same = rows.corrected[rows.id.map(id_key) == id_key(key)]
            known = {at: classes.names[one] for at, cell in same.items() if (one := lookup.find(cell)) is not None}
            if (now := next(iter(known.values()), None)) not in (shown, label):
                state = f'now says "{now}"' if now else "has been removed"
                raise ConflictError(f"The correction of {key} was changed elsewhere, and {state}. Yours was not saved.")
            places = ([*known] or [*same.index[same == ""][:1]]) if classes.among_others else [*same.index]
            if not places:
                rows.loc[len(rows)], places = [key if title == "id" else "" for title in rows], [len(rows)]
            rows.loc[places, "corrected"] = label or ""
            self.corrections_file.write(_marked(rows))

    def kept(self) -> tuple[KeptSlice, ...]:
        return read_kept(file) if (file := self._slices_so_far()) else ()

    def keep(self, kept: KeptSlice) -> None:
        with self._locked():
            if same := next(filter(kept.is_same, self.kept()), None):
                raise ConflictError(f'These images are already kept as {same.id}, "{same.name}".')
            add_kept(self._own_slices(), [kept])

    def rename(self, key: str, name: str) -> None:
        with self._locked():
            rename_kept(self._own_slices(), key, name)

    def fair(self) -> tuple[str, ...]:
        return tuple(load_settings(None, self._fair_settings(), self._settings).repair.fair)

    def mark_fair(self, cause: str, fair: bool) -> None:
        """A fair cause cannot be forbidden too, so any ban on it is lifted for as long as it is marked."""
        with self._locked():
            marked, listed = [one for one in self.fair() if one != cause] + [cause] * fair, self._fair_settings()
            listed["repair.fair"] = marked
            if forbidden := self._settings.repair.forbid:
                listed["repair.forbid"] = [one for one in forbidden if one not in marked]
            self.fair_file.write(self._stamp + yaml.safe_dump(listed, allow_unicode=True).encode())

    def export(self, rows: pd.DataFrame) -> Location:
        """Write a table under a name that is not yet taken."""
        content = _marked(rows)
        with self._locked():
            file = next(one for one in (self.root / f"selection-{at}.csv" for at in count(1)) if not one.exists())
            file.write(content)
        return file

    def _slices_so_far(self) -> Location | None:
        if self.slices_file.is_file():
            return self.slices_file
        return Location.of(earlier) if (earlier := self._settings.slices.file) else None

    def _own_slices(self) -> Location:
        """It starts as a copy of the run's own file, since it will take that one's place."""
        if not self.slices_file.is_file() and self.kept() and (earlier := self._slices_so_far()):
            self.slices_file.write(earlier.read())
        return self.slices_file

    def _fair_settings(self) -> dict[str, object]:
        """Marks that were made for other causes are dropped, since their ids now mean something else."""
        if not self.fair_file.is_file():
            return {}
        content = self.fair_file.read()
        is_stale = content.startswith(_STAMP) and not content.startswith(self._stamp.rstrip())
        listed = read_config(str(self.fair_file)).items()
        return {key: value for key, value in listed if not (is_stale and key in ("repair.fair", "repair.forbid"))}

    def _corrections(self) -> pd.DataFrame:
        """With any columns that a person has added."""
        data = self._settings.data
        if self.corrections_file.is_file():
            sheet = open_table(self.corrections_file, ["id"], data.encoding).sheet
            names = {sheet.header[sheet.find(name)]: name for name in ("id", "corrected")}
            columns = {names.get(title, title): sheet.column(title) for title in sheet.header}
        else:  # the run's own corrections are carried over, since this file will take their place
            earlier = LabelList.read(Location.of(data.corrections), data.encoding) if data.corrections else None
            columns = {"id": [*earlier.ids], "corrected": [*earlier.labels]} if earlier else {"id": [], "corrected": []}
        return pd.DataFrame({title: [*map(unescaped, cells)] for title, cells in columns.items()}, dtype=object)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        local = filelock.FileLock(Path(self.root.path, ".lock"), timeout=_SECONDS_FOR_THE_LOCK)
        try:
            self.root.make_folder()
            with self._lock, Lease(self.root / ".lock", lambda _: None) if self.root.is_remote else local:
                yield
        except (filelock.Timeout, HeldError) as error:
            raise LadderError(f"Another viewer is writing in {self.root}. Try again.") from error
        except OSError as error:
            raise InputError(
                f"Nothing can be saved in {self.root} ({first_line(error)}). Start the viewer with --review FOLDER."
            ) from error


def _marked(rows: pd.DataFrame) -> bytes:
    """With the mark of UTF-8, which overrules `data.encoding`."""
    return codecs.BOM_UTF8 + as_csv(rows)
