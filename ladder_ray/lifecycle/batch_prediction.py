"""A bundle's answers for a folder of images or a table of features, for `ladder predict`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from ladder_ray.core.answers import Answer, Refusal
from ladder_ray.core.arrays import chunks
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import RaySettings
from ladder_ray.data.folders import list_images
from ladder_ray.data.later_tables import Conventions
from ladder_ray.data.precomputed import LANDMARKS
from ladder_ray.data.sources import open_listing
from ladder_ray.engine.file_pass import map_files
from ladder_ray.lifecycle.predictor import Predictor, Prepared, answers_for
from ladder_ray.run.bundle import Bundle
from ladder_ray.run.out_files import check_out
from ladder_ray.run.sheets import write_sheet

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


def predict_all(
    bundle: Bundle,
    images: Location,
    out: Location | None,
    conventions: Conventions,
    ray: RaySettings,
    progress: Progress,
) -> pd.DataFrame:
    """A row for each image, or for each of its outputs. An image that cannot be read has a `problem` and no label."""
    if out:
        check_out(out, [images])
    schema = _schema(bundle)
    with progress.stage("predict", "Classifying"):
        parts = (
            _of_table(bundle, images, conventions) if bundle.precomputed else _of_images(bundle, images, ray, progress)
        )
        table = pa.concat_tables(parts)
    if table["label"].null_count == len(table):
        raise InputError(f"No image could be read. {table['id'][0]}: {table['problem'][0]}.")
    frame = table.to_pandas().astype({"head": "Int64"}).assign(slices=table["slices"].to_pylist())
    if out:
        write_sheet(frame, out, [images], schema)
    return frame


def _schema(bundle: Bundle) -> pa.Schema:
    schema = _SCHEMA.append(pa.field("output", pa.string())) if bundle.is_multi_label else _SCHEMA
    return schema.append(pa.field("abstain", pa.bool_())) if any(task.abstain for task in bundle.tasks) else schema


def _table(bundle: Bundle, ids: Sequence[str], answers: Sequence[Answer | Refusal]) -> pa.Table:
    return pa.Table.from_pylist([*chain(*map(_rows, ids, answers))], _schema(bundle))


def _of_images(bundle: Bundle, images: Location, ray: RaySettings, progress: Progress) -> list[pa.Table]:
    root, paths = list_images(images, progress)
    if bundle.backbone and bundle.backbone.architecture.library == "python" and ray.extract_on == "auto":
        ray = ray.model_copy(update={"extract_on": "driver"})  # the workers may not have the user's code
    return map_files(partial(_FileClassifier, bundle, root, ray.batch_size), root, paths, ray, progress)


class _FileClassifier:
    def __init__(self, bundle: Bundle, root: Location, batch_size: int) -> None:
        self._bundle, self._root, self._batch_size, self._predictor = bundle, root, batch_size, Predictor(bundle)

    def __call__(self, paths: Sequence[str]) -> pa.Table:
        answers = []
        for batch in chunks(len(paths), self._batch_size):
            answers += self._predictor.answer([self._prepared(path) for path in paths[batch]])
        return _table(self._bundle, paths, answers)

    def _prepared(self, path: str) -> Prepared | Refusal:
        try:
            return self._predictor.prepare((self._root / path).read())
        except (FileNotFoundError, PermissionError) as error:
            return Refusal(first_line(error))


def _of_table(bundle: Bundle, table: Location, conventions: Conventions) -> Iterator[pa.Table]:
    assert bundle.precomputed
    sheet = open_listing(table, LANDMARKS, conventions.settings.encoding).sheet
    precomputed, ids = bundle.precomputed.for_table(sheet), iter(conventions.ids(sheet))
    for part in precomputed.parts(sheet):
        for vectors in precomputed.read(part):
            for at in bundle.tasks[0].heads.batches(len(vectors)):
                yield _table(bundle, list(islice(ids, len(vectors[at]))), answers_for(bundle, vectors[at], {}))


def _rows(path: str, answer: Answer | Refusal) -> list[dict[str, object]]:
    if isinstance(answer, Refusal):
        return [{"id": path, "slices": [], "problem": answer.reason}]
    each = [{"id": path, **one.as_json(), "output": name} for name, one in answer.outputs.items()]
    return each or [{"id": path, **answer.as_json()}]
