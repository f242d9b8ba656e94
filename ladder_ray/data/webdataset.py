"""WebDataset shards: tar files in which the members that share a name, up to its first dot, are one sample."""

import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location, concurrently
from ladder_ray.data.delimited import parse_json
from ladder_ray.data.folders import is_hidden
from ladder_ray.data.images import is_image_name
from ladder_ray.data.listing import Archive, Listing, splits_of_files
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import Column

SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_MEMBER_BYTES = 1_000_000_000
_MOST_FOR_A_CELL = 1_000_000  # bytes


def read_tars(root: Location, names: Sequence[str], *, with_train: bool) -> Listing:
    """A member such as `7.cls` gives the column `cls`, and `7.json` one for each of its fields."""
    split_of = dict(zip(names, splits_of_files(names) or (), strict=False))
    unlisted = [name for name in names if not with_train and split_of.get(name) == "train"]  # a tar is slow to list
    names = sorted(set(names) - set(unlisted))
    shards = concurrently(_records, [root / name for name in names])
    rows = [(name, record) for name, shard in zip(names, shards, strict=True) for record in shard]
    if not rows:
        raise InputError(f"{root / names[0]} holds no samples.")
    if all(len(record) == 1 for _, record in rows):
        raise InputError(f"{root / names[0]} holds images and no labels. If it holds class folders, unpack it.")
    records = [({"split": split_of[name]} if split_of else {}) | record for name, record in rows]
    places = Column.of(f"{name}, {record['file_name']}" for name, record in rows)
    sheet = Sheet.of_records(str(root), records, lambda row: places[row])
    counts = dict(zip(names, map(len, shards), strict=True)) | dict.fromkeys(unlisted, 0)
    archives = [Archive(root / name, count, partial(_images, root / name)) for name, count in counts.items()]
    return Listing(sheet, root, {"file_name": archives[: len(names)]}, train_archives=archives[len(names) :])


def _records(file: Location) -> list[dict[str, object]]:
    from webdataset.tariterators import group_by_keys  # it imports PyTorch

    records = []
    try:
        for sample in group_by_keys(_members(file, images=False), lcase=False):
            key, record, images = sample["__key__"], dict[str, object](), []
            for kind, content in ((kind, one) for kind, one in sample.items() if not kind.startswith("__")):
                if is_image_name(name := f"{key}.{kind}"):
                    images.append(name)
                elif kind.lower() == "json" and isinstance(fields := parse_json(content, f"{file.name}, {name}"), dict):
                    record |= fields
                else:
                    record[kind.lower()] = content.decode(errors="replace")
            if len(images) != 1:
                sample_name = f'{file.name}: the sample "{key}"'
                raise InputError(f"{sample_name} has {len(images)} images. It needs one, next to its label.")
            records.append(record | {"file_name": images[0]})
    except ValueError as error:
        raise InputError(f"{file.name}: {str(error.args[0]).partition(' in tar file')[0]}.") from error
    return records


def _images(file: Location) -> Iterator[bytes]:
    return (member["data"] for member in _members(file, images=True) if is_image_name(member["fname"]))


def _members(file: Location, *, images: bool) -> Iterator[dict[str, Any]]:
    """As webdataset's own reader gives them, but with only the wanted kind read, and none that is too large."""
    try:
        with file.filesystem.open_input_file(file.path) as stream, tarfile.open(fileobj=stream) as archive:
            for member in archive:
                name = posixpath.normpath(member.name)
                if not member.isfile() or is_hidden(name):
                    continue
                if member.size > MAX_MEMBER_BYTES:
                    raise InputError(f"{file.name}, {name}: over the limit of {MAX_MEMBER_BYTES:,} bytes for a member.")
                wanted = images if is_image_name(name) else not images and member.size <= _MOST_FOR_A_CELL
                reader = archive.extractfile(member) if wanted else None
                yield {"fname": name, "data": reader.read() if reader else b"", "__url__": file.name}
    except (tarfile.TarError, EOFError, OSError) as error:
        raise InputError(f"{file} cannot be read as a tar file: {first_line(error)}") from error
