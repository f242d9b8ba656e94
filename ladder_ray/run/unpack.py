"""Images that came inside Parquet, tar or zip files, as files of their own in the run's cache.

Those formats are made to be read from start to end, and an audit reads by class, by sample and one at a time. A file
is named for its content, so a table that is written again with other labels holds the same images.
"""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, LadderError, WriteError, first_line
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.progress import Progress
from ladder_ray.data.columns import clean_path
from ladder_ray.data.folders import is_hidden
from ladder_ray.data.images import is_image_name, suffix_of
from ladder_ray.data.listing import Archive
from ladder_ray.data.strings import Strings
from ladder_ray.data.table import Table
from ladder_ray.data.webdataset import MAX_MEMBER_BYTES
from ladder_ray.run.folders import OwnFolder
from ladder_ray.run.stages import Stage

_AT_ONCE = 64  # images held in memory while they are written
_COPIES = ("images", "unpacked-", "unzipped-")  # in the cache
MAX_GROWTH = 100  # of a large zip file as it is unpacked. Images hardly shrink


def unpack(table: Table, stages: Location, progress: Progress) -> Table:
    if not table.archives:
        return table
    folder, names, start = stages / "images", np.empty(len(table), object), 0
    with progress.stage("unpack", "Unpacking the images"):
        present = set(folder.files())
        for done, archive in enumerate(table.archives):
            progress.advance(done, len(table.archives), "files")
            mine = np.flatnonzero((start <= table.rows) & (table.rows < start + archive.count))
            mine = mine[np.argsort(table.rows[mine])]
            wanted, start = table.rows[mine] - start, start + archive.count
            stage = Stage(stages, "unpacked", list[str], *archive.stamp, wanted)
            known = stage.load() if len(wanted) else []
            if known is None or not present.issuperset(known):
                known = stage.commit(_unpack(archive, wanted, folder, present))
            names[mine] = known
    return replace(table, root=folder, paths=Strings.of(names), archives=())


def _unpack(archive: Archive, wanted: Ints, folder: Location, present: set[str]) -> list[str]:
    def write(content: bytes) -> str:
        if (name := digest(content) + suffix_of(content)) not in present:
            (folder / name).write(content)
        return name

    places, names = set(wanted.tolist()), list[str]()
    images = (content for at, content in enumerate(archive.images()) if at in places)
    while batch := list(islice(images, _AT_ONCE)):
        names += concurrently(write, batch)
    return names


def unzipped(file: Location, out: OwnFolder, encoding: str | None, progress: Progress) -> Location | None:
    """What a zip file holds, as a folder or a table in the cache. None for any other file."""
    if not (file.name.lower().endswith(".zip") and file.is_file()):
        return None
    stage = Stage(out.stages, "unzipped", list[str], file.parent.stamps([file.name]), encoding)
    folder, names = stage.folder / "files", stage.load()
    if names is None or not set(folder.files()).issuperset(names):
        with out.claimed(progress), progress.stage("unzip", "Unpacking the zip file"):
            names = stage.commit(_unzip(file, folder, encoding))
    shown = [name for name in names if not is_hidden(name)]
    if not shown:
        raise InputError(f"{file} holds no files.")
    # A folder that was zipped whole is the top of the archive. One that holds only images is a class, and stays.
    top = posixpath.commonpath(shown)
    is_a_class = len(shown) > 1 and all(posixpath.dirname(name) == top and is_image_name(name) for name in shown)
    return folder / (posixpath.dirname(top) if is_a_class else top)


@contextmanager
def copies_removed(out: OwnFolder, progress: Progress) -> Iterator[None]:
    """A trained model's folder gets passed on, so whatever of the data was copied into it goes when the block ends."""
    try:
        yield
    finally:
        copies = [out.stages / one.base_name for one in out.stages.entries() if one.base_name.startswith(_COPIES)]
        if copies or out.data.exists():
            with suppress(OSError, LadderError), out.claimed(progress):  # or this would hide the real error
                out.discard(f"{out.data.name}/")
                for copy in copies:
                    copy.remove()
                if out.data.is_vacant():
                    out.data.remove()


def _unzip(file: Location, folder: Location, encoding: str | None) -> list[str]:
    try:
        with (
            file.filesystem.open_input_file(file.path) as stream,
            zipfile.ZipFile(stream, metadata_encoding=encoding or "utf-8") as archive,
        ):
            members = {clean_path(one.filename): one for one in archive.infolist() if not one.is_dir()}
            sizes = [one.file_size for one in members.values()]
            largest_total = max(MAX_MEMBER_BYTES, MAX_GROWTH * stream.size())
            if max(sizes, default=0) > MAX_MEMBER_BYTES or sum(sizes) > largest_total:
                raise InputError(f"{file} is over the limits for a zip file. Unpack it, and give the folder as DATA.")
            if outside := [name for name in members if name.startswith(("/", "../")) or name == ".."]:
                raise InputError(f'{file} holds "{outside[0]}", which would be unpacked outside its folder.')
            for name, member in members.items():
                (folder / name).write(archive.read(member))
    except WriteError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{file} cannot be read as a zip file: {first_line(error)}") from error
    return list(members)
