"""The files under a folder, and the labels and splits of class folders. Each skipped file is listed with a reason."""

import os
import posixpath
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location, concurrently, refuse_unusable
from ladder_ray.core.progress import Progress
from ladder_ray.data.cells import fold
from ladder_ray.data.images import is_image_name, may_be_image
from ladder_ray.data.listing import SPLITS, LeftOut
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import as_strings

HIDDEN = "They are hidden, or are the thumbnails and notes of a file system"
NOT_AN_IMAGE = "Their names are not those of images"
BROKEN_LINK = "They are links to nothing"
_SEEN = "They are links to a folder that is read already"
_OUTPUT = "They are folders that Ladder wrote"
_SYSTEM_FILES = ("__macosx", "lost+found", "@eadir", "@__thumb", "#recycle", "$recycle.bin", "thumbs.db", "desktop.ini")
_OUTPUT_MARKERS = ("ladder-manifest.json", ".ladder-run", ".ladder-model")


@dataclass(frozen=True)
class Contents:
    """The files to read under a folder, and those that are left out."""

    files: Sequence[str]  # relative to the folder, in order
    left_out: Sequence[LeftOut]

    @classmethod
    def of(cls, folder: Location) -> Self:
        files, left_out = (folder.files(), []) if folder.is_remote else _walk(Path(folder.path))
        marked = {posixpath.dirname(name) for name in files if posixpath.basename(name) in _OUTPUT_MARKERS} - {""}
        outputs = tuple(f"{name}/" for name in sorted(marked))
        files = [name for name in files if not name.startswith(outputs)]
        left_out += [LeftOut(name, _OUTPUT, True) for name in outputs]
        left_out += [LeftOut(name, HIDDEN, True) for name in files if is_hidden(name)]
        return cls(sorted(name for name in files if not is_hidden(name)), left_out)

    def images(self) -> Self:
        """Return the same contents with every file that cannot be an image left out."""
        images = [name for name in self.files if may_be_image(name)]
        for name in images:
            refuse_unusable(name)
        others = [LeftOut(name, NOT_AN_IMAGE, True) for name in self.files if not may_be_image(name)]
        return type(self)(images, [*self.left_out, *others])


def list_images(images: Location, progress: Progress) -> tuple[Location, list[str]]:
    """An image, or all those under a folder, as a root and their paths. Links to nothing are listed too."""
    root, paths = images.parent, [images.name]
    if not images.is_file():
        found = Contents.of(images).images() if images.is_folder() else Contents((), ())
        root, paths = images, sorted([*found.files, *(one.what for one in found.left_out if one.why == BROKEN_LINK)])
        if others := [one.what for one in found.left_out if one.why != BROKEN_LINK]:
            progress.say(f"Left out as hidden, read already or not named as images: {some(others, 3)}.")
    if not paths:
        raise InputError(f"{images} {'holds no images' if images.is_folder() else 'does not exist'}.")
    return root, paths


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part.lower() in _SYSTEM_FILES for part in path.split("/"))


def _walk(root: Path) -> tuple[list[str], list[LeftOut]]:
    """List a local folder. Links are followed last, and never to a folder that was read or that holds the root."""
    files, left_out = list[str](), list[LeftOut]()
    waiting, seen = deque([""]), set(root.resolve().parents)
    while waiting:
        name = waiting.popleft()
        if (real := (root / name).resolve()) in seen:
            left_out.append(LeftOut(name, _SEEN))
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            if not name:
                raise InputError(f"The folder {root} cannot be listed: {error.strerror}.") from error
            left_out.append(LeftOut(name, "They are folders that cannot be opened"))
            continue
        for entry in entries:
            path = name + entry.name
            if entry.is_symlink() and not Path(entry).exists():
                left_out.append(LeftOut(path, BROKEN_LINK))
            elif not entry.is_dir():
                files.append(path)
            elif is_hidden(entry.name):
                left_out.append(LeftOut(f"{path}/", HIDDEN, True))
            else:
                (waiting.append if entry.is_symlink() else waiting.appendleft)(f"{path}/")
    return files, left_out


def labelled_by_folders(root: str, files: Sequence[str]) -> tuple[Sheet, list[LeftOut]]:
    """Make a table from paths such as `cat/1.jpg` or `val/cat/1.jpg`, and list the files that get no label."""
    paths = [name.split("/") for name in files]
    tops = {parts[0] for parts in paths if len(parts) > 1}
    splits = {top for top in tops if fold(top) in SPLITS}
    depth = 2 if splits and (splits == tops or len(splits) > 1) else 1  # one class may be called "train"
    classes = defaultdict[str, set[str]](set)
    for parts in paths:
        if depth == 2 and len(parts) > 2:
            classes[parts[0]].add(parts[1])
    # torchvision reads only class folders, so people put a test set without labels into one, such as test/unknown/.
    known = {name for top, names in classes.items() if len(names) > 1 and top in splits for name in names}
    unlabelled = {top for top, names in classes.items() if len(names) == 1 and known and not names & known}
    unlabelled = {top for top in unlabelled if SPLITS.get(fold(top)) == "test"}
    rows, left_out = list[list[str]](), list[LeftOut]()
    for name, parts in zip(files, paths, strict=True):
        if len(parts) <= depth or parts[0] in unlabelled:
            left_out.append(LeftOut(name, "They are in no class's folder, so they have no label"))
        elif depth == 2 and parts[0] not in splits:
            left_out.append(LeftOut(name, "They are in no split's folder"))
        else:
            rows.append([name, *reversed(parts[:depth])])
    if not rows:
        raise InputError(
            f"{posixpath.join(root, files[0])} is in no class's folder. Move it into one, or give a table as DATA."
        )
    header = ("file_name", "label", "split")[: depth + 1]
    listed = as_strings(row[0] for row in rows)
    return Sheet.of(root, header, rows, lambda row: posixpath.join(root, listed[row].as_py())), left_out


def resolve_paths(root: Location, paths: Sequence[str]) -> list[str | None]:
    """For each path that does not exist as written, return the one file that it can mean, or None.

    macOS stores accents apart from their letters, Windows and macOS ignore case, and an id lacks its extension.
    """

    def listed(folder: str) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        place = root / folder  # Arrow cannot list a folder on a disk if one of its names is not UTF-8
        for name in [one.base_name for one in place.entries()] if place.is_remote else os.listdir(place.path):  # noqa: PTH208
            found[_loose_key(name)].append(name)
            if is_image_name(name):
                found[_loose_key(posixpath.splitext(name)[0])].append(name)
        return found

    if not paths:
        return []
    parents = {posixpath.dirname(path) for path in paths}
    places = {parent: parent for parent in parents if (root / parent).is_folder()}
    lost = [parent for parent in parents - set(places) if posixpath.basename(parent) not in ("", "..")]
    places |= {old: new for old, new in zip(lost, resolve_paths(root, lost), strict=True) if new}
    places = {parent: place for parent, place in places.items() if (root / place).is_folder()}
    contents = dict(zip(places, concurrently(listed, places.values()), strict=True))
    parts = map(posixpath.split, paths)
    matches = ((parent, contents.get(parent, {}).get(_loose_key(name), ())) for parent, name in parts)
    return [posixpath.join(places[parent], names[0]) if len(names) == 1 else None for parent, names in matches]


def _loose_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())
