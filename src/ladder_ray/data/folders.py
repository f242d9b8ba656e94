"""The files under a folder, each once. Any that is not read is listed with the reason."""

import os
import posixpath
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location, concurrently, refuse_unusable
from ladder_ray.data.images import is_image_name, may_be_image
from ladder_ray.data.listing import LeftOut

HIDDEN = "They are hidden, or are the thumbnails and notes of a file system"
NOT_AN_IMAGE = "Their names are not those of images"
BROKEN_LINK = "They are links to nothing"
_SEEN = "They are links to a folder that is read already"
_OUTPUT = "They are folders that Ladder wrote"
_LITTER = ("__macosx", "lost+found", "@eadir", "@__thumb", "#recycle", "$recycle.bin", "thumbs.db", "desktop.ini")
_OUTPUT_MARKS = ("ladder-manifest.json", ".ladder-run", ".ladder-model")


@dataclass(frozen=True)
class Contents:
    files: Sequence[str]  # relative to the folder, in order
    left_out: Sequence[LeftOut]

    @classmethod
    def of(cls, folder: Location) -> Self:
        files, left_out = (folder.files(), []) if folder.is_remote else _walked(Path(folder.path))
        marked = {posixpath.dirname(name) for name in files if posixpath.basename(name) in _OUTPUT_MARKS} - {""}
        outputs = tuple(f"{name}/" for name in sorted(marked))
        files = [name for name in files if not name.startswith(outputs)]
        left_out += [LeftOut(name, _OUTPUT, True) for name in outputs]
        left_out += [LeftOut(name, HIDDEN, True) for name in files if is_litter(name)]
        return cls(sorted(name for name in files if not is_litter(name)), left_out)

    def images(self) -> Self:
        """With every other file left out."""
        images = [name for name in self.files if may_be_image(name)]
        for name in images:
            refuse_unusable(name)
        others = [LeftOut(name, NOT_AN_IMAGE, True) for name in self.files if not may_be_image(name)]
        return type(self)(images, [*self.left_out, *others])


def is_litter(path: str) -> bool:
    return any(part.startswith(".") or part.lower() in _LITTER for part in path.split("/"))


def _walked(root: Path) -> tuple[list[str], list[LeftOut]]:
    """Links are followed last, and only to a folder that has not been read and does not hold the root."""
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
            elif is_litter(entry.name):
                left_out.append(LeftOut(f"{path}/", HIDDEN, True))
            else:
                (waiting.append if entry.is_symlink() else waiting.appendleft)(f"{path}/")
    return files, left_out


def as_stored(root: Location, paths: Sequence[str]) -> list[str | None]:
    """For paths that do not exist as they are written: the one file that each can mean, if there is one.

    macOS stores accents apart from their letters, Windows and macOS ignore case, and an id lacks its extension.
    """

    def listed(folder: str) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        place = root / folder  # Arrow cannot list a folder on a disk if one of its names is not UTF-8
        for name in [one.base_name for one in place.entries()] if place.is_remote else os.listdir(place.path):  # noqa: PTH208
            found[_loosely(name)].append(name)
            if is_image_name(name):
                found[_loosely(posixpath.splitext(name)[0])].append(name)
        return found

    if not paths:
        return []
    parents = {posixpath.dirname(path) for path in paths}
    places = {parent: parent for parent in parents if (root / parent).is_folder()}
    lost = [parent for parent in parents - set(places) if posixpath.basename(parent) not in ("", "..")]
    places |= {old: new for old, new in zip(lost, as_stored(root, lost), strict=True) if new}
    places = {parent: place for parent, place in places.items() if (root / place).is_folder()}
    contents = dict(zip(places, concurrently(listed, places.values()), strict=True))
    matches = (
        (parent, contents.get(parent, {}).get(_loosely(name), ())) for parent, name in map(posixpath.split, paths)
    )
    return [posixpath.join(places[parent], names[0]) if len(names) == 1 else None for parent, names in matches]


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())
