"""`ladder predict`: a bundle's answers for a folder of images, as a table."""

import posixpath

import pandas as pd
import pyarrow as pa

from ladder_ray.core.answers import Answer, Refusal
from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.images import find_images
from ladder_ray.engine.predictor import Predictor, Prepared
from ladder_ray.store.bundle import read_bundle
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
        predictor, parts = Predictor(read_bundle(folder)), []
        for at in chunks(len(paths), settings.ray.batch_size):
            progress.advance(at.start, len(paths), "images")
            answers = predictor.answer([_prepared(predictor, root / path) for path in paths[at]])
            parts.append(pa.Table.from_pylist(list(map(_row, paths[at], answers)), _SCHEMA))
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


def _prepared(predictor: Predictor, file: Location) -> Prepared | Refusal:
    try:
        return predictor.prepare(file.read())
    except (FileNotFoundError, PermissionError) as error:
        return Refusal(first_line(error))


def _row(path: str, answer: Answer | Refusal) -> dict[str, object]:
    if isinstance(answer, Refusal):
        return {"id": path, "slices": [], "problem": answer.reason}
    return {"id": path, **vars(answer)}


def _csv(frame: pd.DataFrame) -> bytes:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    cells = frame.assign(slices=frame.slices.map("; ".join))
    for name in ("id", "label", "slices", "problem"):
        cells[name] = cells[name].map(lambda text: "'" * text.startswith(_FORMULA_STARTS) + text, na_action="ignore")
    return str(cells.to_csv(index=False)).encode()
