"""An encoder that Ladder trained: a folder in its base library's layout, with a record of what it has seen."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools
from ladder_ray.core.concepts import Concept
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.data.table import Table
from ladder_ray.store.findings import Record
from ladder_ray.store.folders import UNFINISHED, OwnFolder
from ladder_ray.store.formats import read_record

RECORD = "trained-on.json"


class EncoderRecord(Record):
    format: Literal[1] = 1
    library: Literal["transformers", "open_clip"]
    crop_to_breast: bool
    concepts: tuple[Concept, ...]  # as measured on the patients that were held out
    images: tuple[str, ...]  # the fingerprints of the images whose reports it has seen, held out or not
    patients: tuple[str, ...]  # a hash of each of their groups' names

    def has_seen(self, table: Table, patients: Iterable[str]) -> Bools:
        """Mark the rows whose image or patient it has seen, since one report may cover several images. -> (n,)"""
        known, rows = {*self.images, *self.patients}, zip(table.fingerprints, patient_hashes(patients), strict=True)
        seen = np.array([image in known or patient in known for image, patient in rows], bool)
        return seen if table.groups is None else np.isin(table.groups, table.groups[seen])


def patient_hashes(names: Iterable[str]) -> list[str]:
    return [digest("patient", name) for name in names]


def record_of_encoder(model: str) -> EncoderRecord | None:
    file = Location.of(model.removeprefix("local-dir:")) / RECORD if "://" not in model else None
    return read_record(file, EncoderRecord, 1) if file and file.is_file() else None


class EncoderFolder(OwnFolder):
    kind = "encoder"
    results = (RECORD,)

    @property
    def finished(self) -> bool:
        return (self.root / RECORD).is_file() and not (self.root / UNFINISHED).is_file()

    def _first_release_files(self, *, marked: bool) -> list[str] | None:
        return None
