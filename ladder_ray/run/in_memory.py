"""Data and a classifier that were handed over in Python, kept in the run so that later commands can read them."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

import pyarrow as pa
from torch import nn

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.models.architecture import Architecture, Loaded
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.loading import explained
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.findings import Record
from ladder_ray.run.folders import OwnFolder
from ladder_ray.run.formats import read_record
from ladder_ray.run.runs import parquet

_RECORD, _WEIGHTS = "classifier.json", "classifier.safetensors"


class _Kept(Record):
    format: Literal[1] = 1
    architecture: Architecture
    preprocessing: Preprocessing
    outputs: Classes | None
    multi_label: bool


@contextmanager
def stored_data(tables: Iterable[pa.Table], out: OwnFolder, progress: Progress) -> Iterator[Location]:
    """In a folder of its own, so that the data of a finished run is given up only once the block has succeeded."""
    name = f"{out.data.name}/{secrets.token_hex(4)}/"
    try:
        with out.claimed(progress), progress.stage("keep", "Keeping the data"):
            out.add((f"{name}{at:06}.parquet", parquet([table])) for at, table in enumerate(tables))
        if (out.root / name).is_vacant():
            raise InputError("The data has no rows.")
        yield out.root / name
    except BaseException:
        with suppress(OSError, LadderError), out.claimed(progress):  # or this would hide the real error
            out.discard(name)
        raise
    with out.claimed(progress):
        replace(out, inputs=(*out.inputs, out.root / name)).discard(f"{out.data.name}/")


def model_files(loaded: Loaded, backbone: Backbone) -> dict[str, bytes]:
    kept = _Kept(
        architecture=backbone.architecture,
        preprocessing=backbone.preprocessing,
        outputs=loaded.outputs,
        multi_label=loaded.multi_label,
    )
    return {_WEIGHTS: backbone.weights, _RECORD: kept.model_dump_json(indent=2).encode()}


def is_stored_model(folder: Location) -> bool:
    return (folder / _RECORD).is_file()


def stored_model(folder: Location, code: nn.Module | str | None) -> Loaded:
    kept = read_record(folder / _RECORD, _Kept, 1)
    with explained(str(folder)):
        module = Backbone(kept.architecture, kept.preprocessing, (folder / _WEIGHTS).read(), code).module()
    architecture = replace(kept.architecture, head="")
    return Loaded(str(folder), module, architecture, kept.preprocessing, kept.outputs, kept.multi_label)
