"""What a file's header says of how the image was made. Only listed fields are read, and none is about the patient."""

import re
import warnings
import zlib
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from ladder_ray.core.arrays import Floats
from ladder_ray.data.dicom import is_dicom, read_dicom
from ladder_ray.data.images import opened

_EXIF = ("Make", "Model", "Software")
_DICOM = (
    *("Manufacturer", "ManufacturerModelName", "Modality", "ViewPosition", "PhotometricInterpretation", "BitsStored"),
    *("DetectorType", "ImagerPixelSpacing", "ConvolutionKernel", "SliceThickness", "MagneticFieldStrength"),
)
_OF_THE_SITE = ("InstitutionName", "StationName", "DeviceSerialNumber")  # de-identification removes these (PS3.15, E)
UNQUOTED = (*_OF_THE_SITE, "EXIF Software")  # and a program may write anything in the last
FIELDS = ("size", "file format", "JPEG quality", *(f"EXIF {name}" for name in _EXIF), *_DICOM, *_OF_THE_SITE)
_IDENTIFIERS = ("PatientName", "PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
_LUMINANCE_SUM = 3688  # of the example table of the JPEG standard (K.1), which libjpeg uses at a quality of 50


def header_values(content: bytes) -> dict[str, str]:
    """By the names in `FIELDS`, for a file that has been decoded. A damaged header gives none."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Pillow and pydicom raise a dozen kinds
        return _of_dicom(content) if is_dicom(content) else _of_image(opened(content))
    return {}


def header_codes(content: bytes) -> Floats:
    """Each field's value as a hash that a float32 holds exactly, so that no text of a header is stored. -> (FIELDS,)"""
    values = header_values(content)
    return np.array([zlib.crc32(values.get(name, "").encode(errors="replace")) >> 8 for name in FIELDS], np.float32)


def _of_image(image: Image.Image) -> dict[str, str]:
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))  # `getexif` would decode a PNG
    values = {f"EXIF {name}": str(exif.get(ExifTags.Base[name], "")).strip(" \0") for name in _EXIF}
    if tables := getattr(image, "quantization", None):
        scale = 100 * sum(tables[0]) / _LUMINANCE_SUM
        values["JPEG quality"] = f"{100 - scale / 2 if scale <= 100 else 5000 / scale:.0f}"
    return values | {"size": f"{image.width} x {image.height}", "file format": f"{image.format} {image.mode}"}


def _of_dicom(content: bytes) -> dict[str, str]:
    scan = read_dicom(content, pixels=False)
    values = {name: str(scan.get(name) or "").strip() for name in (*_DICOM, *_OF_THE_SITE)}
    private = {word for name in _IDENTIFIERS for word in _words(str(scan.get(name) or ""))}
    values = {name: value for name, value in values.items() if name in UNQUOTED or not _words(value) & private}
    return values | {"size": f"{scan.Columns} x {scan.Rows}", "file format": "DICOM"}


def _words(text: str) -> set[str]:
    """A name or a number may have been typed into the wrong field. One or two characters would match by chance."""
    return set(re.findall(r"[^\W_]{3,}", text.casefold()))
