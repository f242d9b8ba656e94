"""Which rows are one patient's, or one video's."""

import numpy as np
import pandas as pd
import pytest
from scans import dicom, write

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data

PIXELS = np.zeros((4, 4))


def groups(place, **settings):
    table = Data(Location.of(place), DataSettings(**settings)).audited(Classes.numbered(2))
    return table.groups if table.groups is None else pd.factorize(table.groups)[0].tolist()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("patients", "studies", "right"),
    [
        (["a", "a", "b", "b"], "1234", [0, 0, 1, 1]),
        (["a", "b", "c", "d"], "1234", None),
        (["Anonymous", "Anonymous", "b", "c"], "1234", None),
        (["site"] * 4, "1123", [0, 0, 1, 2]),
        ([""] * 4, "1111", None),
    ],
)
def test_the_headers_group_the_files_unless_their_ids_are_placeholders(tmp_path, packed, patients, studies, right):
    files = [
        dicom(PIXELS, PatientID=name, StudyInstanceUID=f"1.{study}")
        for name, study in zip(patients, studies, strict=True)
    ]
    if packed:
        pd.DataFrame({"image": files, "label": [0, 0, 1, 1]}).to_parquet(tmp_path / "val.parquet")
    else:
        write(tmp_path, {f"{at // 2}/IM{at}": content for at, content in enumerate(files)})
    assert groups(tmp_path) == right
    assert groups(tmp_path, group_column=None) is None


def test_a_patient_in_train_and_in_val_is_refused_without_quoting_the_id(tmp_path):
    owners = {"train/0/a.dcm": "MRN77", "train/1/b.dcm": "x1", "val/0/c.dcm": "MRN77", "val/1/d.dcm": "y1"}
    write(tmp_path, {name: dicom(PIXELS, PatientID=patient) for name, patient in owners.items()})
    with pytest.raises(InputError, match=r"PatientID is in val here, and in train.*data\.allow_overlap") as error:
        groups(tmp_path)
    assert "MRN77" not in str(error.value)
    assert groups(tmp_path, allow_overlap=True) == [0, 1]


@pytest.mark.parametrize("column", ["video_id", "Video Name", "clip", "source_video", "sequence_id", "scan_id"])
def test_the_frames_of_a_video_are_one_group(tmp_path, column):
    rows = np.arange(30)
    pd.DataFrame({"label": rows % 2, column: rows // 3, "frame_id": rows % 3}).to_csv(tmp_path / "a.csv", index=False)
    found = Data(Location.of(tmp_path / "a.csv"), DataSettings(), images=False).audited(Classes.numbered(2))
    assert found.group_names[found.groups].tolist() == (found.rows // 3).astype(str).tolist()
