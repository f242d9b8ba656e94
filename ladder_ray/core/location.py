"""A file or folder on a disk, S3 or GCS, through pyarrow's file systems."""

import os
import posixpath
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from ladder_ray.core.errors import InputError, WriteError, first_line

DRAFT = ".part"
_URI = re.compile(r"(?P<scheme>[^:]*)://(?P<user>[^?]*:[^?]*@|[^/?]*@)?[^?]*(?P<query>\?.*)?", re.DOTALL)
_REQUESTS = 16  # to an object store at one time
_OTHERS = 0o077  # the permissions of everyone but the owner
_CACHED = ("embeddings", "models", "tables", "texts")  # the folders in the user's cache
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    # What surrounds the path in the URI of an object store, such as "s3://" and "?region=eu-west-1".
    prefix: str = ""
    query: str = ""

    @classmethod
    def of(cls, where: str | Path) -> Self:
        """Read a local path, or a URI such as `s3://bucket/key` whose store must answer."""
        refuse_unusable(str(where))
        uri = _URI.fullmatch(str(where))
        if uri is None:
            local = Path(where).expanduser()  # a link to a file keeps its own name and folder, as in the hub's cache
            local = local.parent.resolve() / local.name if local.is_file() else local.resolve()
            return cls(fs.LocalFileSystem(), local.as_posix())
        if uri["user"] not in (None, "anonymous@") or re.search("(secret|access)_key|token", uri["query"] or ""):
            raise InputError(
                "A URI may not hold credentials, because runs record their URIs. Put them in the environment, "
                "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if uri["scheme"] not in ("file", "s3", "gs", "gcs"):
            raise InputError(f"{where} cannot be opened: give a path, or a URI that starts with s3:// or gs://.")
        try:
            filesystem, path = fs.FileSystem.from_uri(quote(uri[0], safe="%/:?&=@+"))
            if uri["scheme"] == "file":
                return cls.of(path)
            filesystem.get_file_info(path.rstrip("/"))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{where} cannot be opened: {first_line(error)}") from error
        return cls(filesystem, path.rstrip("/"), f"{uri['scheme']}://{uri['user'] or ''}", uri["query"] or "")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, name)))

    def __str__(self) -> str:
        """What `of` reads back."""
        return self.prefix + quote(self.path, safe="/+=") + self.query if self.is_remote else self.path

    @property
    def is_remote(self) -> bool:
        return bool(self.prefix)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return self / ".."

    def is_at(self, other: Self) -> bool:
        """Whether the two are one place, by whatever links."""
        return self._real == other._real

    def is_within(self, other: Self) -> bool:
        """Whether it is that place, or lies under it."""
        return f"{self._real}/".startswith(f"{other._real}/")

    @property
    def _real(self) -> str:
        return f"{self.filesystem.type_name}://{self.path}" if self.is_remote else os.path.realpath(self.path)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.info().type == fs.FileType.File)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """What the folder holds, by path; nothing if it does not exist. GCS may leave out its subfolders."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.path)

    def is_vacant(self) -> bool:
        """Whether nothing is here, or only an empty folder. GCS shows a subfolder only by the files inside it."""
        return not (self.is_file() or self.entries() or self.entries(recursive=True))

    def files(self) -> list[str]:
        """Every file under the folder, relative to it."""
        return [posixpath.relpath(entry.path, self.path) for entry in self.entries(recursive=True) if entry.is_file]

    def infos(self, names: Sequence[str]) -> list[fs.FileInfo]:
        """Of many files under the folder. An object store lists a thousand in the time it takes to describe one."""
        paths = [posixpath.normpath(posixpath.join(self.path, name)) for name in names]
        if not self.is_remote:
            return list(self.filesystem.get_file_info(paths))
        folders = [replace(self, path=path) for path in set(map(posixpath.dirname, paths))]
        listed = {entry.path: entry for entries in concurrently(Location.entries, folders) for entry in entries}
        return [listed.get(path) or fs.FileInfo(path, fs.FileType.NotFound) for path in paths]

    def stamps(self, names: Sequence[str]) -> list[tuple[object, ...]]:
        """For each of these files under the folder, something that changes whenever its content does.

        On a disk that takes the change time, since unpacking an archive or `cp -p` sets the other times at will.
        """
        if self.is_remote:
            return [(self.prefix + one.path, one.size, one.mtime_ns) for one in self.infos(names)]
        files = [Path(self.path, name) for name in names]
        return [(str(file), (one := file.stat()).st_size, one.st_mtime_ns, one.st_ctime_ns) for file in files]

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return bytes(stream.read())

    def write(self, content: bytes | pa.Buffer, *, private: bool = False) -> None:
        """Replace the file in one step: object stores do so by themselves, and a disk needs a rename.

        On a disk, only its owner can read a file that is `private`, or that replaces such a file.
        """
        # On a disk the draft's name is its own, since a retried task may be writing the file too.
        draft = self if self.is_remote else self.parent / f"{self.name}.{secrets.token_hex(4)}{DRAFT}"
        try:
            self.parent.make_folder()
            if not self.is_remote and (private or (self.is_file() and not Path(self.path).stat().st_mode & _OTHERS)):
                Path(draft.path).touch(0o600, exist_ok=False)
            draft._put(content)
            if draft is not self:
                draft.move_to(self)
        except OSError as error:
            if draft is not self:
                with suppress(OSError):
                    draft.remove()
            raise WriteError(f"{self} cannot be written: {first_line(error)}") from error

    def move_to(self, other: Self) -> None:
        """Of a file, within one disk or store."""
        other.parent.make_folder()
        if self.is_remote:  # a store's own move is this copy, and then a look at folders that need not exist
            self.filesystem.copy_file(self.path, other.path)
            self.filesystem.delete_file(self.path)
        else:
            self.filesystem.move(self.path, other.path)

    def _put(self, content: bytes | pa.Buffer) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(content)

    def make_folder(self) -> None:
        if not self.is_remote:
            self.filesystem.create_dir(self.path, recursive=True)

    def make_private_folder(self) -> None:
        """Make the folder if need be, and close it to other users. In a store, the bucket's policy decides that."""
        if not self.is_remote:
            (folder := Path(self.path)).mkdir(0o700, parents=True, exist_ok=True)
            if (mode := folder.stat().st_mode) & _OTHERS:
                folder.chmod(stat.S_IMODE(mode) & ~_OTHERS)

    def remove(self) -> None:
        if self.is_file():
            self.filesystem.delete_file(self.path)
        elif self.is_remote:  # a store has only files, and GCS refuses to delete a folder that has no object of its own
            concurrently(self.filesystem.delete_file, [one.path for one in self.entries(recursive=True) if one.is_file])
            with suppress(OSError):
                self.filesystem.delete_dir(self.path)
        elif self.is_folder():
            self.filesystem.delete_dir(self.path)


def refuse_unusable(path: str) -> None:
    """Python keeps the bytes of a name that is not UTF-8 as surrogates, and Arrow cannot open such a file."""
    if re.search("[\0\ud800-\udfff]", path):
        why = "holds a NUL character" if "\0" in path else "is not UTF-8"
        raise InputError(f"The path {repr(os.fsencode(path))[1:]} {why}, so it cannot be opened. Rename it.")


def user_cache(*, on_disk: bool = False) -> Location:
    """It is private. If `LADDER_CACHE` names a folder that has other uses, only Ladder's folders inside it are."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ladder")
    named = os.environ.get("LADDER_CACHE", "")
    root = Location.of(usual if not named or (on_disk and "://" in named) else named)
    if not root.is_remote:
        with suppress(OSError):  # a read-only home costs time, not the command
            if {entry.base_name for entry in root.entries()} <= set(_CACHED):
                root.make_private_folder()
        for name in _CACHED:
            with suppress(OSError):
                (root / name).make_private_folder()
    return root


def concurrently(request: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map`, for work that waits on a store."""
    with ThreadPoolExecutor(_REQUESTS) as threads:
        return list(threads.map(request, items))
