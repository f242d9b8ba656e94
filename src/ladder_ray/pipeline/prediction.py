"""A bundle's answers for new images, by the same decoder and the same heads as the audit's."""

import posixpath

import numpy as np
import pandas as pd
import pyarrow as pa

from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.properties import by_name
from ladder_ray.core.rules import Observed
from ladder_ray.core.settings import Settings
from ladder_ray.data.images import find_images
from ladder_ray.engine.blocks import Block, Decode, embed_block
from ladder_ray.models.view import ImageModel
from ladder_ray.store.bundle import Bundle, read_bundle
from ladder_ray.store.runs import parquet

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "confidence": pa.float64(),
        "head": pa.int64(),
        "slices": pa.list_(pa.string()),
        "problem": pa.string(),
    }
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def predict(
    folder: Location, images: Location, out: Location | None, settings: Settings, progress: Progress
) -> pd.DataFrame:
    """A row for each image. One that cannot be read has a `problem` and no label."""
    if out and (posixpath.splitext(out.name)[1].lower() not in (".csv", ".parquet") or out.is_folder()):
        raise InputError(f"{out} must be a file whose name ends in .csv or .parquet.")
    root, paths = (images.parent, [images.name]) if images.is_file() else (images, find_images(images))
    if not paths:
        raise InputError(f"{images} {'holds no images' if images.is_folder() else 'does not exist'}.")
    with progress.stage("predict", "Classifying"):
        bundle = read_bundle(folder)
        network, decode, parts = bundle.backbone.build(), Decode(root, (bundle.backbone.view,)), []
        for at in chunks(len(paths), settings.ray.batch_size):
            progress.advance(at.start, len(paths), "images")
            block = decode({"row": np.arange(at.start, at.stop), "path": np.array(paths[at], dtype=object)})
            parts.append(_answers(bundle, network, block, paths[at]))
    table = pa.concat_tables(parts)
    if table["label"].null_count == len(paths):
        raise InputError(f"No image could be read. {root / paths[0]}: {table['problem'][0]}.")
    frame = table.to_pandas().astype({"head": "Int64"}).assign(slices=table["slices"].to_pylist())
    if out:
        try:
            out.write(_csv(frame) if out.name.lower().endswith(".csv") else parquet(table))
        except OSError as error:
            raise InputError(f"{out} cannot be written: {first_line(error)}") from error
    return frame


def _answers(bundle: Bundle, network: ImageModel, block: Block, ids: list[str]) -> pa.Table:
    features, problems = embed_block(network, block, len(ids))
    features = np.nan_to_num(features, posinf=0, neginf=0)
    probabilities, bad = bundle.heads.probabilities(features), problems != ""
    labels = probabilities.argmax(axis=1)
    slices = bundle.slices_of(Observed(features, by_name(block["properties"])), labels)
    columns = [
        ids,
        pa.array(np.array(bundle.classes, dtype=object)[labels], pa.string(), mask=bad),
        pa.array(probabilities.max(axis=1), mask=bad),
        pa.array(bundle.heads.route(features), mask=bad),
        [[] if unread else names for names, unread in zip(slices, bad, strict=True)],
        pa.array(problems, pa.string(), mask=~bad),
    ]
    return pa.table(columns, schema=_SCHEMA)


def _csv(frame: pd.DataFrame) -> bytes:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    cells = frame.assign(slices=frame.slices.map("; ".join))
    for name in ("id", "label", "slices", "problem"):
        cells[name] = cells[name].map(lambda text: "'" * text.startswith(_FORMULA_STARTS) + text, na_action="ignore")
    return str(cells.to_csv(index=False)).encode()
