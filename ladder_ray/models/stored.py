"""Models' folders in an object store. The libraries load only from a disk, so each machine makes a copy."""

import shutil
from pathlib import Path

from filelock import FileLock
from pyarrow import fs

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location, user_cache


def folder_of(model: str) -> Path | None:
    """The folder on this machine that a name stands for. A name on the hub has none."""
    if "://" in model:
        return _cached(Location.of(model))
    return Path(model) if Path(model).is_dir() else None


def copy_model(folder: Location, copy: Path) -> None:
    for entry in _files(folder):
        fs.copy_files(entry.path, str(copy / entry.base_name), folder.filesystem, fs.LocalFileSystem())


def _cached(folder: Location) -> Path:
    """The user's cache keeps the latest copy of each, until a file in the store changes."""
    versions = Path((user_cache(on_disk=True) / "models" / digest(str(folder))).path)
    copy = versions / digest([(entry.base_name, entry.size, entry.mtime_ns) for entry in _files(folder)])
    with FileLock(versions.with_suffix(".lock")):  # a machine's actors all start at once
        if not copy.is_dir():
            shutil.rmtree(versions, ignore_errors=True)
            (draft := versions / "draft").mkdir(parents=True)
            copy_model(folder, draft)
            draft.rename(copy)
    return copy


def _files(folder: Location) -> list[fs.FileInfo]:
    files = [entry for entry in folder.entries() if entry.is_file]
    if not any(entry.base_name.endswith("config.json") for entry in files):
        raise InputError(f"The model {folder} has no config.json. Give the folder that holds it and the weights.")
    return files
