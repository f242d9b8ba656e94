"""A folder that Ladder writes into. Its manifest tells Ladder's files from the user's, which are never touched."""

import fnmatch
import os
import posixpath
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import filelock

from ladder_ray.core.errors import InputError, LadderError, WriteError, first_line
from ladder_ray.core.location import DRAFT, Location
from ladder_ray.core.progress import Progress
from ladder_ray.run import manifest, migrate
from ladder_ray.run.formats import read_record
from ladder_ray.run.leases import HeldError, Lease
from ladder_ray.run.manifest import Manifest, checksum

UNFINISHED, REVIEW = "unfinished", "review"
_BEING_WRITTEN = b"Ladder is writing the results here, or was stopped while it did.\n"


@dataclass(frozen=True)
class OwnFolder:
    kind: ClassVar[str]
    results: ClassVar[tuple[str, ...]]  # the files that every finished command leaves
    is_private: ClassVar[bool] = True  # if not, only its copies of the data are
    root: Location
    inputs: tuple[Location, ...] = ()  # what the command reads. They are safe even if Ladder wrote them

    @property
    def stages(self) -> Location:
        return self.root / "stages"

    @property
    def data(self) -> Location:
        """For data that was handed over in Python."""
        return self.root / "data"

    @property
    def log(self) -> Location:
        return self.root / "ray.log"

    @property
    def scratch(self) -> Location:
        """For what is of no use once the command has ended."""
        return self.stages / "scratch"

    def manifest(self) -> Manifest | None:
        """None if nothing shows that Ladder wrote the folder."""
        file = self.root / manifest.NAME
        if file.is_file():
            return found if (found := read_record(file, Manifest, manifest.FORMAT)).kind == self.kind else None
        names = migrate.unlisted_files(self.root, self.kind)
        return None if names is None else Manifest(kind=self.kind, files=dict.fromkeys(names, manifest.UNCHECKED))

    def check(self) -> None:
        """Refuse a place where the results would replace anything but earlier results."""
        advice = f"Give --out a new folder, or a {self.kind} that Ladder wrote."
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. {advice}")
        if any(one.is_at(self.root) or one.is_at(self.stages) for one in self.inputs):
            raise InputError(f"{self.root} is an input of this command too. {advice}")
        names = [entry.base_name for entry in self.root.entries()]
        was_killed_as_it_began = names and names == fnmatch.filter(names, f"{manifest.NAME}*{DRAFT}")
        if was_killed_as_it_began or self.root.is_vacant():
            return
        if not self.manifest():  # looked for last, since another command may have just begun here
            raise InputError(f"{self.root} is not a {self.kind} of Ladder's, and not empty. {advice}")
        self._refuse_to_replace(self.results)
        self.refuse_links()

    def refuse_links(self) -> None:
        """A folder from someone else could lead Ladder, by a link, to read or write any of the user's files."""
        if self.root.is_remote:
            return
        names = {self.stages.name, self.data.name, self.log.name, REVIEW, UNFINISHED, manifest.NAME}
        listed = self._listed()
        names |= {name.partition("/")[0] for name in (*self.results, *listed.files, *listed.pending)}
        for link in _links(self.root.path, names):
            if not Location(self.root.filesystem, link).is_within(self.root):
                raise InputError(
                    f"{link} is a link that leads out of the {self.kind}, and Ladder follows none. "
                    "Remove it or, if it is your own, put what it leads to in its place."
                )

    def make_private(self) -> None:
        """Close it to other users, as far as this one may."""
        private = [self.root] if self.is_private else []
        for folder in (*private, self.stages):
            with suppress(OSError):  # it may be read-only, or another user's
                folder.make_private_folder()

    @contextmanager
    def claimed(self, progress: Progress) -> Iterator[Callable[[], None]]:
        """Mark the folder and keep other commands out of it. Call what this yields before replacing any result."""
        self.check()
        lease = Lease(self.stages / "leases", progress.say) if self.root.is_remote else None

        def confirm() -> None:
            if lease and not lease.renew():
                raise LadderError(f"Another command took over {self.root} while this one was stalled.")

        with ExitStack() as stack:
            try:
                if not (self.root / manifest.NAME).is_file():
                    self._save(self._listed())
                self.make_private()
                self.stages.make_folder()
                stack.enter_context(lease or filelock.FileLock(Path(self.stages.path, "lock"), timeout=0))
            except (filelock.Timeout, HeldError) as error:
                raise LadderError(f"Another command is working in {self.root}. Wait for it to end.") from error
            except WriteError as error:
                raise InputError(str(error)) from error
            except OSError as error:
                raise InputError(f"{self.root} cannot be written: {first_line(error)}") from error
            try:
                yield confirm
            finally:
                with suppress(OSError, LadderError):
                    confirm()
                    self.scratch.remove()

    def publish(self, files: Mapping[str, bytes], progress: Progress, *, superseded: str | None = None) -> None:
        """Put these files in place, in their order, while the folder is claimed.

        All are written in full before any is replaced, so a write that fails leaves the earlier results as they were.
        Ladder's other files whose paths start with `superseded` are then deleted.
        """
        self._refuse_to_replace(files)
        before, new = self._listed(), {name: checksum(name, content) for name, content in files.items()}
        stale = [name for name in self._under(superseded, before) if name not in files]
        present = {name: self._settle(name, before, progress) for name in (*files, *stale)}
        earlier = before.files | {name: one for name, one in present.items() if one}
        others = {name: one for name, one in before.pending.items() if name not in present}
        listed = {name: one for name, one in earlier.items() if name not in stale} | new
        after = Manifest(kind=self.kind, origin=str(self.root), files=listed, pending=others, named=self._named(files))
        drafts = self.scratch / secrets.token_hex(4)
        for name, content in {UNFINISHED: _BEING_WRITTEN, **files, manifest.NAME: after.to_bytes()}.items():
            (drafts / name).write(content)
        self._save(before.model_copy(update={"files": earlier, "pending": others | new}))
        for name in (UNFINISHED, *files):
            (drafts / name).move_to(self.root / name)
        for name in stale:
            (self.root / name).remove()
        (drafts / manifest.NAME).move_to(self.root / manifest.NAME)
        (self.root / UNFINISHED).remove()

    def _named(self, files: Mapping[str, bytes]) -> tuple[str, ...]:
        """For the manifest that lists these results."""
        return ()

    def add(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write files that are no results, one at a time, and list those that were written."""
        written, before = {}, self._listed()
        try:
            for name, content in files:
                self._refuse_to_replace([name], before)
                (self.root / name).write(content, private=not self.is_private)
                written[name] = checksum(name, content)
        finally:
            self._save(before.model_copy(update={"files": before.files | written}))

    def discard(self, start: str) -> None:
        """Delete Ladder's files whose paths have this start, unless they have been changed or are inputs."""
        before = self._listed()
        names = self._under(start, before)
        for name in names:
            if (file := self.root / name).is_file() and before.matches(name, file.read()):
                file.remove()
        for folder in set(map(posixpath.dirname, names)):
            if (self.root / folder).is_vacant():
                (self.root / folder).remove()
        files = {name: one for name, one in before.files.items() if name not in names}
        self._save(before.model_copy(update={"files": files}))

    def _listed(self) -> Manifest:
        return self.manifest() or Manifest(kind=self.kind)

    def _save(self, listed: Manifest) -> None:
        (self.root / manifest.NAME).write(listed.to_bytes())

    def _under(self, start: str | None, listed: Manifest) -> list[str]:
        names = [name for name in listed.files | listed.pending if start is not None and name.startswith(start)]
        return [name for name in names if not self._is_input(name)]

    def _is_input(self, name: str) -> bool:
        """Itself, or in a folder of inputs inside this one. A folder of inputs may also hold this one whole."""
        inside = [one for one in self.inputs if one.is_within(self.root)]
        return any((self.root / name).is_within(one) for one in inside)

    def _refuse_to_replace(self, names: Iterable[str], listed: Manifest | None = None) -> None:
        listed = listed or self._listed()
        for name in names:
            file = self.root / name
            if name.startswith(f"{self.stages.name}/") or not file.exists():
                continue
            if self._is_input(name):
                raise InputError(f"{file} is an input of this command, which would replace it. Give another --out.")
            if not ((name in listed.files or name in listed.pending) and file.is_file()):
                raise InputError(f"Ladder did not write {file}, and needs its name. Move it, or give another --out.")
        unfinished = self.root / UNFINISHED
        if unfinished.exists() and not (unfinished.is_file() and unfinished.read().startswith(b"Ladder is writing")):
            raise InputError(f"Ladder did not write {unfinished}, and needs its name. Move it, or give another --out.")

    def _settle(self, name: str, listed: Manifest, progress: Progress) -> str | None:
        """The checksum of a file that is about to go. One that has been changed since it was written is set aside."""
        file = self.root / name
        if name.startswith(f"{self.stages.name}/") or not file.is_file():
            return None
        found = checksum(name, content := file.read())
        if listed.matches(name, content):
            return found
        stem, ending = posixpath.splitext(name)
        (kept := self.root / f"{stem}.changed-{found[:8]}{ending}").write(content)
        progress.say(f"{file} has been changed since Ladder wrote it. It is kept as {kept.name}.")
        return None


def _links(folder: str, names: Collection[str] | None = None) -> Iterator[str]:
    """The symbolic links under a folder, or under these of its entries."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if names is not None and entry.name not in names:
                continue
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir():
                yield from _links(entry.path)
