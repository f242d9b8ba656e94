"""An encoder that Ladder trained: a folder in its base library's layout, with a record of what it has seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ladder_ray.core.arrays import Bools
from ladder_ray.core.concepts import Concept
from ladder_ray.core.digest import digest
from ladder_ray.core.user_key import VARIABLE, key_id, keyed_hashes
from ladder_ray.data.table import Table
from ladder_ray.models import hub
from ladder_ray.run import migrate
from ladder_ray.run.findings import Record
from ladder_ray.run.folders import UNFINISHED, OwnFolder
from ladder_ray.run.formats import read_record

RECORD = "trained-on.json"
FORMAT = 2
MISSING_KEY = (
    "The ids of the encoder's patients cannot be compared without the key with which it was trained. "
    f"Set {VARIABLE} to that key or, if these are other patients, set encoder.other_patients=true."
)


@dataclass(frozen=True)
class Seen:
    """The rows of a table whose reports an encoder may have seen, by the evidence. None is in two. Each is (n,)"""

    by_image: Bools  # that image, or another of its group, since one report may cover several
    by_id: Bools  # only the patient's id is the same
    unchecked: Bools  # the ids were hashed with a key that is not here

    @property
    def rows(self) -> Bools:
        return self.by_image | self.by_id | self.unchecked


class EncoderRecord(Record):
    format: Literal[1, 2] = 2
    library: Literal["transformers", "open_clip"]
    crop_to_breast: bool
    concepts: tuple[Concept, ...]  # as measured on the patients that were held out
    images: tuple[str, ...]  # the fingerprints of the images whose reports it has seen, held out or not
    patients: tuple[str, ...]  # a keyed hash of each of their groups' names
    key_id: str | None = None  # tells whether a key is the one that made them

    def seen(self, table: Table, patients: Sequence[str], *, other_patients: bool) -> Seen:
        """`patients` has each row's id, or "". With `other_patients`, the ids are another data set's."""

        def with_groups(marked: list[bool]) -> Bools:
            rows = np.array(marked, bool)
            return rows if table.groups is None else np.isin(table.groups, table.groups[rows])

        images, none = set(self.images), np.zeros(len(table), bool)
        by_image = with_groups([image in images for image in table.fingerprints])
        if other_patients or not self.patients:
            return Seen(by_image, none, none)
        if (known := self.own_patients()) is None:
            return Seen(by_image, none, with_groups(list(map(bool, patients))) & ~by_image)
        return Seen(by_image, with_groups([hashed in known for hashed in patient_hashes(patients)]) & ~by_image, none)

    def own_patients(self) -> set[str] | None:
        """The patients as `patient_hashes` gives them here. None if they were hashed with another key."""
        return set(self.patients) if self.key_id == key_id() else None


def patient_hashes(names: Iterable[str]) -> list[str]:
    """Ids are so few that every one could be tried against a hash with no key, salted or not."""
    return keyed_hashes(digest("patient", name) for name in names)


def record_of_encoder(model: str) -> EncoderRecord | None:
    """For an encoder on a disk, in a store or on the hub. One that Ladder did not train has none."""
    file = hub.optional_file(model.removeprefix("local-dir:"), RECORD)
    return read_record(file, EncoderRecord, FORMAT, migrate.encoder_record) if file else None


class EncoderFolder(OwnFolder):
    kind = "encoder"
    results = (RECORD,)

    @property
    def finished(self) -> bool:
        return (self.root / RECORD).is_file() and not (self.root / UNFINISHED).is_file()
