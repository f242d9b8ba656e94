"""WebDataset shards: tar files in which the members that share a name, up to its first dot, are one sample."""

import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location, concurrently
from ladder_ray.data.delimited import parse_json
from ladder_ray.data.images import is_image_name, is_litter
from ladder_ray.data.listing import Listing, Pack, splits_of_files
from ladder_ray.data.sheet import Sheet

SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_MEMBER_BYTES = 1_000_000_000
_MOST_FOR_A_CELL = 1_000_000  # bytes


def read_shards(root: Location, names: Sequence[str], *, with_train: bool) -> Listing:
    """A member such as `7.cls` gives the column `cls`, and `7.json` one for each of its fields."""
    told = dict(zip(names, splits_of_files(names) or (), strict=False))
    names = [name for name in names if with_train or told.get(name) != "train"]  # a tar has no index, so it is slow
    shards = concurrently(_records, [root / name for name in names])
    rows = [(name, record) for name, shard in zip(names, shards, strict=True) for record in shard]
    if not rows:
        raise InputError(f"{root / names[0]} holds no samples.")
    records = [({"split": told[name]} if told else {}) | record for name, record in rows]
    sheet = Sheet.of_records(str(root), records, lambda row: f"{rows[row][0]}, {rows[row][1]['file_name']}")
    packs = [
        Pack(root / name, len(shard), partial(_images, root / name)) for name, shard in zip(names, shards, strict=True)
    ]
    return Listing(sheet, root, {"file_name": packs})


def _records(file: Location) -> list[dict[str, object]]:
    records = []
    for key, sample in groupby(_members(file, images=False), lambda member: _parts(member[0])[0]):
        record, images = dict[str, object](), []
        for name, content in sample:
            kind = _parts(name)[1]
            if is_image_name(name):
                images.append(name)
            elif kind == "json" and isinstance(fields := parse_json(content, f"{file.name}, {name}"), dict):
                record |= fields
            else:
                record[kind] = content.decode(errors="replace")
        if len(images) != 1:
            raise InputError(
                f'{file.name}: the sample "{key}" has {len(images)} images. It needs one, next to its label.'
            )
        records.append(record | {"file_name": images[0]})
    return records


def _images(file: Location) -> Iterator[bytes]:
    return (content for name, content in _members(file, images=True) if is_image_name(name))


def _parts(name: str) -> tuple[str, str]:
    stem, _, kind = posixpath.basename(name).partition(".")
    return posixpath.join(posixpath.dirname(name), stem), kind.lower()


def _members(file: Location, *, images: bool) -> Iterator[tuple[str, bytes]]:
    """Each one's name and, if it is of the kind that is wanted, its content."""
    try:
        with file.filesystem.open_input_file(file.path) as stream, tarfile.open(fileobj=stream) as archive:
            for member in archive:
                name = posixpath.normpath(member.name)
                if not member.isfile() or is_litter(name):
                    continue
                if member.size > MAX_MEMBER_BYTES:
                    raise InputError(f"{file.name}, {name}: over the limit of {MAX_MEMBER_BYTES:,} bytes for a member.")
                wanted = images if is_image_name(name) else not images and member.size <= _MOST_FOR_A_CELL
                reader = archive.extractfile(member) if wanted else None
                yield name, reader.read() if reader else b""
    except (tarfile.TarError, EOFError, OSError) as error:
        raise InputError(f"{file} cannot be read as a tar file: {first_line(error)}") from error
