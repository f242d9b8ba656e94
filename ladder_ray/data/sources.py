"""Which form DATA is in."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data import webdataset, workbooks
from ladder_ray.data.delimited import read_delimited, read_json_table
from ladder_ray.data.folders import BROKEN_LINK, Contents, labelled_by_folders
from ladder_ray.data.images import is_image_name, may_be_image
from ladder_ray.data.listing import LeftOut, Listing
from ladder_ray.data.parquet import read_parquet

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", *workbooks.SUFFIXES)


def open_listing(
    data: Location, header_names: Sequence[str], encoding: str | None = None, *, with_train: bool = True
) -> Listing:
    """`header_names` find the header of a table. Without `with_train`, train rows may be left out."""
    if data.is_file():
        if data.name.lower().endswith(webdataset.SUFFIXES):
            return webdataset.read_tars(data.parent, [data.name], with_train=True)
        return open_table(data, header_names, encoding)
    if not data.is_folder():
        raise InputError(f"The data {data} does not exist.")
    contents = Contents.of(data)
    files, left_out = contents.files, contents.left_out
    tables = [name for name in files if format_of(name) in TABLE_SUFFIXES]
    if len(named := [name for name in tables if name.lower().startswith("metadata.") and "/" not in name]) > 1:
        raise InputError(f"{data} holds {' and '.join(named)}. Give the one to read as DATA.")
    if named:
        names = (name.encode(errors="surrogateescape") for name in files if is_image_name(name))
        encoded = pa.array(names, pa.large_binary())
        return replace(open_table(data / named[0], header_names, encoding), images=encoded)
    nested = [name for name in files if "/" in name and may_be_image(name)]
    parquets = [name for name in files if name.lower().endswith(".parquet")]
    shards = parquets or [name for name in files if name.lower().endswith(webdataset.SUFFIXES)]
    if shards and not any(map(is_image_name, nested)):
        listing = read_parquet(data, shards) if parquets else webdataset.read_tars(data, shards, with_train=with_train)
        others = [LeftOut(name, "They are not shards", True) for name in sorted(set(files) - set(shards))]
        return replace(listing, left_out=[*left_out, *others])
    if nested:
        images = contents.images()
        sheet, unlabelled = labelled_by_folders(str(data), images.files)
        return Listing(sheet, data, left_out=[*images.left_out, *unlabelled])
    advice = f" To read {some(tables, 3)}, give that file as DATA." if tables else ""
    if broken := [one.what for one in left_out if one.why == BROKEN_LINK]:
        advice += f" It holds {len(broken):,} links to nothing, such as {broken[0]}."
    raise InputError(f"{data} holds no metadata.csv, no folder of images for each class, and no shards.{advice}")


def open_table(file: Location, header_names: Sequence[str], encoding: str | None = None) -> Listing:
    suffix = format_of(file.name)
    if suffix == ".parquet":
        return read_parquet(file.parent, [file.name])
    if suffix == ".zip":
        raise InputError(f"{file.name} is a zip file. Give the table inside it.")
    if suffix in workbooks.SUFFIXES:
        return Listing(workbooks.read_workbook(file, header_names), file.parent)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return Listing(read_json_table(file, encoding, lines=suffix != ".json"), file.parent)
    return Listing(read_delimited(file, header_names, encoding), file.parent)


def format_of(name: str) -> str:
    """The ending that says a file's format: ".csv" for `a.CSV` and for `a.csv.gz`."""
    return posixpath.splitext(re.sub(r"\.(gz|bz2|zst|lz4)$", "", name.lower()))[1]
