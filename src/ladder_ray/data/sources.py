"""Which form DATA is in."""

import posixpath
from collections.abc import Sequence

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data import webdataset
from ladder_ray.data.delimited import read_delimited, read_json_table
from ladder_ray.data.images import is_image_name, is_litter, may_be_image
from ladder_ray.data.listing import SPLITS, Listing
from ladder_ray.data.parquet import read_parquet
from ladder_ray.data.sheet import Sheet, fold

_TABLES = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet")


def open_listing(data: Location, landmarks: Sequence[str], *, with_train: bool = True) -> Listing:
    """`landmarks` find the header of a CSV file. Without `with_train`, train rows may be left out."""
    if data.is_file():
        if data.name.lower().endswith(webdataset.SUFFIXES):
            return webdataset.read_shards(data.parent, [data.name], with_train=True)
        return open_table(data, landmarks)
    if not data.is_folder():
        raise InputError(f"The data {data} does not exist.")
    tables = [entry.base_name for entry in data.entries() if entry.base_name.lower() in _TABLES]
    if len(tables) > 1:
        raise InputError(f"{data} holds {' and '.join(tables)}. Give the one to read as DATA.")
    if tables:
        return open_table(data / tables[0], landmarks)
    files = [name for name in data.files() if not is_litter(name)]
    images = [name for name in files if is_image_name(name) or ("/" in name and may_be_image(name))]
    if any("/" in name for name in filter(is_image_name, images)):
        return _from_folders(data, images)
    if names := [name for name in files if name.lower().endswith(".parquet")]:
        return read_parquet(data, names)
    if names := [name for name in files if name.lower().endswith(webdataset.SUFFIXES)]:
        return webdataset.read_shards(data, names, with_train=with_train)
    if any("/" in name for name in images):
        return _from_folders(data, images)
    others = [name for name in files if name.lower().endswith((".csv", ".tsv", ".jsonl"))]
    advice = f" To read {some(others, 3)}, give that file as DATA." if others else ""
    raise InputError(f"{data} holds no metadata.csv, no folder of images for each class, and no shards.{advice}")


def open_table(file: Location, landmarks: Sequence[str]) -> Listing:
    suffix = posixpath.splitext(file.name)[1].lower()
    if suffix == ".parquet":
        return read_parquet(file.parent, [file.name])
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f'{file.name} is a workbook. Save its sheet as "CSV UTF-8".')
    sheet = read_json_table(file) if suffix in (".jsonl", ".ndjson") else read_delimited(file, landmarks)
    return Listing(sheet, file.parent)


def _from_folders(root: Location, files: Sequence[str]) -> Listing:
    paths = [name.split("/") for name in files]
    depth = 2 if all(fold(parts[0]) in SPLITS for parts in paths if len(parts) > 1) else 1
    for name, parts in zip(files, paths, strict=True):
        if len(parts) <= depth:
            raise InputError(f"{root / name} is in no class's folder. Move it into one, or give a table as DATA.")
    rows = [[name, *reversed(parts[:depth])] for name, parts in zip(files, paths, strict=True)]
    sheet = Sheet.of(str(root), ("file_name", "label", "split")[: depth + 1], rows, lambda row: str(root / files[row]))
    return Listing(sheet, root, by_folders=True)
