"""The folder in which the viewer saves a person's decisions, each in the file that a command takes.

Every change reads its file anew under a lock, and replaces it in one step. So neither a second viewer, nor an edit by
hand, nor a kill loses anything.
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock
import pandas as pd
import yaml

from ladder_ray.core.config import load_settings, read_config
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.cells import fold
from ladder_ray.data.columns import id_key
from ladder_ray.data.corrections import LabelList
from ladder_ray.data.sources import open_table
from ladder_ray.store.kept import KeptSlice, add_kept, read_kept, rename_kept
from ladder_ray.store.leases import HeldError, Lease
from ladder_ray.store.sheets import as_csv, unescaped

_SECONDS_FOR_THE_LOCK = 30


class ConflictError(InputError):
    """Someone else has changed the same thing since it was shown."""


class ReviewFolder:
    def __init__(self, root: Location, settings: Settings) -> None:
        """Until it has a file of its own, what the run's `settings` say stands in for it."""
        if root.is_file():
            raise InputError(f"{root} is a file. Give --review a folder.")
        self.root, self._settings, self._lock = root, settings, threading.Lock()
        self.corrections_file, self.slices_file = root / "corrections.csv", root / "slices.yaml"
        self.fair_file = root / "fair.yaml"

    def corrections(self, classes: Collection[str]) -> dict[str, str]:
        """Those to one of these classes, by id. A multi-label model's image may have one for each output."""
        known, rows = {fold(name): name for name in classes}, self._corrections()
        pairs = zip(rows.id, map(fold, rows.corrected), strict=True)
        return {key: known[label] for key, label in pairs if label in known}

    def correct(self, key: str, label: str | None, shown: str | None, classes: Collection[str]) -> None:
        """Set an image's correction, or with None remove it, provided that it is still the one that was `shown`."""
        with self._locked():
            rows, own = self._corrections(), {*map(fold, classes), ""}
            place = rows.index[(rows.id.map(id_key) == id_key(key)) & rows.corrected.map(fold).isin(own)]
            if fold(now := next(iter(rows.corrected[place]), "")) not in (fold(shown or ""), fold(label or "")):
                state = f'now says "{now}"' if now else "has been removed"
                raise ConflictError(f"The correction of {key} was changed elsewhere, and {state}. Yours was not saved.")
            if len(place):
                rows.loc[place, "corrected"] = label or ""
            else:
                rows = pd.concat([rows, pd.DataFrame({"id": [key], "corrected": [label]})]).fillna("")
            self.corrections_file.write(as_csv(rows[(rows.drop(columns="id") != "").any(axis=1)]))

    def kept(self) -> tuple[KeptSlice, ...]:
        return read_kept(self.slices_file) if self.slices_file.is_file() else ()

    def keep(self, kept: KeptSlice) -> None:
        with self._locked():
            (stored,) = add_kept(self.slices_file, [kept])
            if stored.name != kept.name:
                rename_kept(self.slices_file, stored.id, kept.name)

    def rename(self, key: str, name: str) -> None:
        with self._locked():
            rename_kept(self.slices_file, key, name)

    def fair(self) -> tuple[str, ...]:
        return tuple(self._repair_settings().repair.fair)

    def mark_fair(self, cause: str, fair: bool) -> None:
        with self._locked():
            now = self._repair_settings().repair
            listed = read_config(str(self.fair_file)) if self.fair_file.is_file() else {}
            listed["repair.fair"] = [one for one in now.fair if one != cause] + [cause] * fair
            if fair and cause in now.forbid:
                listed["repair.forbid"] = [one for one in now.forbid if one != cause]
            self.fair_file.write(yaml.safe_dump(listed, allow_unicode=True).encode())

    def export(self, rows: pd.DataFrame) -> Location:
        """Write a table under a name that is not yet taken."""
        content = as_csv(rows)
        with self._locked():
            file = next(one for one in (self.root / f"selection-{at}.csv" for at in count(1)) if not one.exists())
            file.write(content)
        return file

    def _repair_settings(self) -> Settings:
        return load_settings(str(self.fair_file) if self.fair_file.is_file() else None, None, self._settings)

    def _corrections(self) -> pd.DataFrame:
        """With any columns that a person has added."""
        data = self._settings.data
        if self.corrections_file.is_file():
            sheet = open_table(self.corrections_file, ["id"]).sheet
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
            raise ConflictError(f"Another viewer is writing in {self.root}. Try again.") from error
        except OSError as error:
            raise InputError(
                f"Nothing can be saved in {self.root} ({first_line(error)}). Start the viewer with --review FOLDER."
            ) from error
