"""Data that is handed over in Python, as Arrow tables in the layout that `read_parquet` reads."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.data.cells import fold, text
from ladder_ray.data.columns import IMAGE_COLUMNS
from ladder_ray.data.images import ORIENTATION
from ladder_ray.data.precomputed import FEATURES, LOGITS

_ROWS = 1000


def tables_of(data: Any) -> Iterator[pa.Table]:
    """Of a DataFrame, a Hugging Face dataset, a torch Dataset, or a mapping from splits' names to any of those."""
    if not isinstance(data, Mapping):
        yield from _tables(data)
        return
    for split, part in data.items():
        for table in _tables(part):
            others = table.select([name for name in table.column_names if fold(name) != "split"])
            yield others.append_column("split", pa.array([str(split)] * len(table), pa.string()))


def _tables(data: Any) -> Iterator[pa.Table]:
    from torchvision.datasets import DatasetFolder

    if isinstance(data, pd.DataFrame):
        yield _table(data.reset_index(drop=not any(data.index.names) or data.index.name in data.columns), 0)
    elif hasattr(data, "features") and hasattr(data, "with_format"):  # datasets is not Ladder's dependency
        yield from data.with_format("arrow").iter(batch_size=_ROWS)
    elif isinstance(data, DatasetFolder):  # its files as they are, before any transform
        names = getattr(data, "wnids", data.classes)  # where it has synsets, its classes are tuples of synonyms
        yield _named(_table(pd.DataFrame(data.samples, columns=["image", "label"]), 0), names)
    elif isinstance(data, Sized) and hasattr(data, "__getitem__"):
        for at in chunks(len(data), _ROWS):
            frame = pd.DataFrame([_record(data[row], row) for row in range(at.start, at.stop)], dtype=object)
            yield _named(_table(frame, at.start), getattr(data, "classes", None))
    else:
        raise InputError(
            f"The data cannot be a {type(data).__name__}. Give a path, a DataFrame, a Hugging Face dataset or a torch "
            "Dataset that has a length."
        )


def _record(item: Any, row: int) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"Item {row} of the data is not (image, label). For more, return a dict of named columns.")
    return {"image": item[0], "label": item[1]}


def _named(table: pa.Table, classes: Iterable[object] | None) -> pa.Table:
    features = {"label": {"names": list(map(str, classes))}} if classes is not None else {}
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def _table(frame: pd.DataFrame, start: int) -> pa.Table:
    """Columns become text, so that every part has one schema, unless they are images, features or logits."""
    columns = []
    for name, series in frame.items():
        values, title = series.tolist(), str(name)
        first: Any = next((value for value in values if value is not None), None)
        try:
            if isinstance(first, Image.Image | bytes) or (fold(title) in IMAGE_COLUMNS and np.ndim(first) > 1):
                column = pa.array([_encoded(one, start + at) for at, one in enumerate(values)], pa.large_binary())
            elif isinstance(first, Mapping) and "bytes" in first:
                column = pa.array(values)
            elif (numbers := _numbers(title, values)) is not None:
                column = numbers
            else:
                column = pa.array(list(map(_cell, values)), pa.string())
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise InputError(f'The column "{title}" of the data cannot be read: {first_line(error)}') from error
        columns.append(column)
    return pa.Table.from_arrays(columns, names=list(map(str, frame.columns)))


def _numbers(title: str, values: list[Any]) -> pa.Array | None:
    """Features and logits keep their type. In any other column a list is only text."""
    if fold(title).rstrip("_0123456789") not in (*FEATURES, *LOGITS):
        return None
    with suppress(ValueError, TypeError):  # a column of that name that nothing reads is no reason to stop
        rows = [np.asarray(np.nan if one is None else one, np.float32).ravel() for one in values]
        return pa.array(rows, pa.list_(pa.float32()))
    return None


def _cell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value  # an array, a tensor, or one of their numbers
    return "" if value is pd.NA or value is pd.NaT else text(value)


def _encoded(image: Any, row: int) -> bytes:
    """Without loss."""
    if image is None or isinstance(image, bytes):
        return image or b""
    if not isinstance(image, Image.Image):
        pixels = np.asarray(image)
        if pixels.dtype not in (np.uint8, np.uint16):
            raise InputError(
                f"Item {row} of the data is an array of {pixels.dtype}, so it may have been preprocessed. Give the "
                "images without their transform: Ladder applies the model's."
            )
        channels_first = pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4)
        pixels = np.moveaxis(pixels, 0, 2) if channels_first else pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    buffer, kind = io.BytesIO(), "PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF"
    image.load()  # which turns a TIFF, and drops its orientation
    exif = Image.Exif()  # only the orientation is kept, for data.upright to decide on
    exif[ORIENTATION] = image.getexif().get(ORIENTATION, 1)
    image.save(buffer, kind, compress_level=1, **({} if exif[ORIENTATION] == 1 else {"exif": exif}))
    return buffer.getvalue()
