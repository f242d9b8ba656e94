"""Whose each DICOM file is, for data with no column of patients. The ids are read anew each time, and never stored."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

from ladder_ray.core.arrays import chunks
from ladder_ray.core.location import Location, concurrently
from ladder_ray.data.batches import Batch
from ladder_ray.data.dicom import is_dicom, read_dicom
from ladder_ray.data.images import may_be_dicom

_HEAD = 2**15  # bytes, which nearly always reach past the ids
_FILES = 4096  # requested at a time
_TAGS = ("PatientID", "StudyInstanceUID")
_PLACEHOLDER = re.compile(r"(?i)[\W_0x]*|anon(ym(ous|i[sz]ed))?|unknown|none|null|n/?a|removed|redacted|de-?identified")
_NOBODY = ("", "")


def patients_in(root: Location, paths: Sequence[str]) -> list[str]:
    """Each file's patient, or "" if it is not DICOM or does not say."""
    found, scans = [_NOBODY] * len(paths), [row for row, path in enumerate(paths) if may_be_dicom(path)]
    with warnings.catch_warnings(action="ignore"):  # most real files break the standard somewhere
        for rows in (scans[part] for part in chunks(len(scans), _FILES)):
            for row, ids in zip(rows, concurrently(lambda row: _of_file(root / paths[row]), rows), strict=True):
                found[row] = ids
    return _patients(found)


def patients_in_archives(batches: Sequence[Batch]) -> list[str]:
    """Empty, with nothing more read, unless the first image is DICOM."""
    contents = chain.from_iterable(batch.contents() for batch in batches)
    if not is_dicom(first := next(contents, b"")):
        return []
    with warnings.catch_warnings(action="ignore"):
        return _patients(map(_ids, chain([first], contents)))


def _of_file(file: Location) -> tuple[str, str]:
    with suppress(OSError), file.filesystem.open_input_stream(file.path, compression=None) as stream:
        head = bytes(stream.read(_HEAD))
        ids = _ids(head)
        return _ids(head + bytes(stream.read())) if is_dicom(head) and not ids[1] else ids
    return _NOBODY  # if the file is needed, reading its pixels will say what is wrong


def _ids(content: bytes) -> tuple[str, str]:
    with suppress(Exception):  # pydicom raises a dozen kinds, and `decode` will say what is wrong
        if is_dicom(content):
            scan = read_dicom(content, pixels=False, tags=_TAGS)
            patient, study = (str(scan.get(tag) or "").strip() for tag in _TAGS)
            return "" if _PLACEHOLDER.fullmatch(patient) else patient, study
    return _NOBODY


def _patients(found: Iterable[tuple[str, str]]) -> list[str]:
    """De-identification may blank the ids, or give every file the same one. A study is still one patient's."""
    ids = list(found)
    patients_vary, studies_vary = (len({pair[side] for pair in ids} - {""}) > 1 for side in (0, 1))
    return [patient if patient and patients_vary else study if studies_vary else "" for patient, study in ids]
