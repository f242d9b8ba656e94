import io

import numpy as np
import pydicom
import pytest
from helpers import saved
from PIL import ExifTags, Image

from ladder_ray.data.headers import FIELDS, header_codes, header_values

IMAGE = Image.new("RGB", (30, 20))


def dicom(**tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(np.zeros((2, 5), np.uint16), "MONOCHROME2", 12)
    scan.update(tags)
    scan.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("quality", [30, 50, 75, 90])
def test_a_jpeg_gives_its_quality_and_its_camera_but_not_its_owner(quality):
    (exif := Image.Exif()).update({ExifTags.Base.Make: "Acme\0", ExifTags.Base.Artist: "Ada Lovelace"})
    values = header_values(saved(IMAGE, "JPEG", quality=quality, exif=exif))
    assert {name: value for name, value in values.items() if value} == {
        "size": "30 x 20",
        "file format": "JPEG RGB",
        "JPEG quality": str(quality),
        "EXIF Make": "Acme",
    }


def test_nothing_of_the_patient_is_read_even_from_the_wrong_field():
    patient = {"PatientName": "Lovelace^Ada", "PatientID": "MRN-40417", "PatientBirthDate": "18151210"}
    misplaced = {"ManufacturerModelName": "for ADA", "ConvolutionKernel": "40417"}
    values = header_values(dicom(Manufacturer="Acme", ViewPosition="AP", **patient, **misplaced))
    assert set(values) <= set(FIELDS)
    assert set(filter(None, values.values())) == {"Acme", "AP", "MONOCHROME2", "12", "5 x 2", "DICOM"}


def test_codes_differ_where_the_values_do_and_an_absent_field_is_zero():
    one, other = (header_codes(dicom(Manufacturer=name)) for name in ("Acme", "Apex"))
    assert [FIELDS[at] for at in np.flatnonzero(one != other)] == ["Manufacturer"]
    assert one[FIELDS.index("EXIF Make")] == 0
    assert not header_codes(b"no image").any()
