"""DICOM as a viewer shows it: the modality's rescale, then the first window, with MONOCHROME1 turned round."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Floats

_DEFLATED = b"1.2.840.10008.1.2.1.99"


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def open_dicom(content: bytes, check_size: Callable[[int, int], None]) -> Image.Image:
    """The first frame, in 8 bits. `check_size` is given the width and height before any pixel is decoded.

    An ImportError says what has to be installed.
    """
    try:
        import pydicom
    except ImportError as error:
        raise ImportError("it is DICOM, which needs Ladder's medical extra") from error
    if _DEFLATED in content:  # it would be inflated whole, before its size could be known
        raise ValueError("it is deflated DICOM; save it in another transfer syntax")
    with warnings.catch_warnings(action="ignore"):  # most real files break the standard somewhere
        scan = pydicom.dcmread(io.BytesIO(content))
        if "Rows" not in scan:
            raise ValueError("it is DICOM with no image in it")
        check_size(scan.Columns, scan.Rows)
        decoder = pydicom.pixels.get_decoder(scan.file_meta.TransferSyntaxUID)
        if not decoder.is_available:
            raise ImportError(f"its {decoder.UID.name} needs a decoder: {'; '.join(decoder.missing_dependencies)}")
        try:
            pixels, kind = pydicom.pixels.pixel_array(scan, index=0), scan.PhotometricInterpretation
        except RuntimeError as error:
            raise ValueError(f"no installed decoder reads its {decoder.UID.name}") from error
        if kind == "PALETTE COLOR":
            colours = pydicom.pixels.apply_color_lut(pixels, scan)
            shown = colours / np.iinfo(colours.dtype).max
        elif kind.startswith("MONOCHROME"):
            shown = _windowed(pydicom.pixels.apply_modality_lut(pixels, scan), scan)
        else:
            shown = pixels / (2**scan.BitsStored - 1)
    return Image.fromarray(np.rint(255 * (1 - shown if kind == "MONOCHROME1" else shown)).astype(np.uint8))


def _windowed(values: Any, scan: Any) -> Floats:
    """From 0 to 1. With no window, the image's own range is shown."""
    from pydicom.pixels import apply_voi_lut

    if scan.get("VOILUTSequence"):
        values = apply_voi_lut(np.rint(values).astype(np.int32), scan)
        low, high = 0, 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        values, (low, high) = apply_voi_lut(values, scan), apply_voi_lut(np.array([-np.inf, np.inf]), scan)
    else:
        low, high = values.min(), values.max()
    return np.asarray(np.clip((values.astype(np.float32) - low) / (float(high) - float(low) or 1), 0, 1))
