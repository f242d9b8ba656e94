"""A file or folder on any of pyarrow's file systems."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import fs

from ladder_ray.core.errors import InputError, first_line


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def of(cls, where: str | Path) -> Self:
        """Read a local path or a URI such as `s3://bucket/key`."""
        if "://" not in str(where):
            return cls(fs.LocalFileSystem(), Path(where).expanduser().resolve().as_posix())
        try:
            filesystem, path = fs.FileSystem.from_uri(str(where))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{where} cannot be opened: {first_line(error)}") from error
        local = isinstance(filesystem, fs.LocalFileSystem)
        return cls(filesystem, path.rstrip("/"), "" if local else str(where).split("://")[0] + "://")

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, posixpath.normpath(posixpath.join(self.path, name)), self.scheme)

    def __str__(self) -> str:
        return self.scheme + self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return self / ".."

    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.File)

    def is_folder(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    def entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """What the folder holds, by path; nothing if it does not exist."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.path)

    def files(self) -> list[str]:
        """Every file under the folder, relative to it."""
        return [posixpath.relpath(entry.path, self.path) for entry in self.entries(recursive=True) if entry.is_file]

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return bytes(stream.read())

    def write(self, content: bytes) -> None:
        """Replace the file in one step: object stores do so by themselves, and a disk needs a rename."""
        self.parent.make_folder()
        draft = self.path if self.scheme else self.path + ".part"
        with self.filesystem.open_output_stream(draft, compression=None) as stream:
            stream.write(content)
        if draft != self.path:
            self.filesystem.move(draft, self.path)

    def make_folder(self) -> None:
        self.filesystem.create_dir(self.path, recursive=True)

    def remove(self) -> None:
        if self.is_folder():
            self.filesystem.delete_dir(self.path)
        elif self.is_file():
            self.filesystem.delete_file(self.path)
