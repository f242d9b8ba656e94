"""DICOM decoded as a viewer shows it (PS3.3 C.11): the modality's rescale, a window, then any inversion."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.decoding import Decoding

_DEFLATED = b"1.2.840.10008.1.2.1.99"
_BARE_STARTS = (b"DICM", b"\x02\x00", b"\x08\x00", b"\x00\x08")  # the prefix, or the first element's group
# How pydicom's plugins turn down a bit depth that they lack. For damaged data they pass on the codec's own error.
_UNSUPPORTED = re.compile(r"does not support|with a sample precision|cannot decode \d+-bit|are supported")


def is_dicom(content: bytes) -> bool:
    """Older scanners write no preamble, so a file is also recognised by its first element and a standard UID."""
    return content[128:132] == b"DICM" or (content.startswith(_BARE_STARTS) and b"1.2.840.10008." in content[:1024])


def read_dicom(content: bytes, *, pixels: bool = True, tags: Sequence[str] = ()) -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise ImportError("it is DICOM, which needs Ladder's medical extra") from error
    if _DEFLATED in content:  # it would be inflated whole, before its size could be known
        raise ValueError("it is deflated DICOM; save it in another transfer syntax")
    whole = bytes(128) + content if content[:4] == b"DICM" else content
    return pydicom.dcmread(io.BytesIO(whole), force=True, stop_before_pixels=not pixels, specific_tags=[*tags] or None)


def open_dicom(content: bytes, check_size: Callable[[int, int], None], decoding: Decoding) -> Image.Image:
    """Decode one frame to 8 bits. `check_size` gets the width and height before any pixel is decoded.

    An ImportError says what has to be installed.
    """
    with warnings.catch_warnings(action="ignore"):  # most real files break the standard somewhere
        scan = read_dicom(content)
        if "Rows" not in scan:
            raise ValueError("it is DICOM with no image in it")
        check_size(scan.Columns, scan.Rows)
        frame = decoding.frame_among(int(_first(scan, "NumberOfFrames") or 1))
        pixels, kind = _stored_frame(scan, frame), scan.PhotometricInterpretation
        if kind == "PALETTE COLOR":
            shown = _through_palette(pixels, scan)
        elif kind.startswith("MONOCHROME"):
            shown = _grey(pixels, scan, frame, decoding.window)
        else:
            shown = pixels / (2**scan.BitsStored - 1)
    return Image.fromarray(np.rint(255 * shown).astype(np.uint8))


def _through_palette(pixels: Any, scan: Any) -> Floats:
    """Entries of 8 bits may be held in words of 16, so the descriptor gives the depth."""
    from pydicom.pixels import apply_color_lut

    colours = apply_color_lut(pixels, scan)
    is_narrow = colours.max() <= 255 and (colours.itemsize == 1 or scan.RedPaletteColorLookupTableDescriptor[2] == 8)
    return np.asarray(colours / (255 if is_narrow else 65535))


def _grey(pixels: Any, scan: Any, frame: int, window: tuple[float, float] | None) -> Floats:
    """Stored values -> [0, 1]. With no table or window, the image's own range is used, and its padding is black."""
    values = _rescaled(pixels, scan, frame)
    shown = _in_window(values, *window) if window else _in_own_window(values, scan, frame)
    # An X-ray in MONOCHROME1 also says INVERSE, and both mean the same one inversion.
    inverted = scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    if shown is not None:
        return 1 - shown if inverted else shown
    shown, inside = np.zeros_like(values), ~_is_padding(pixels, scan)
    if inside.any():
        scaled = (values[inside] - values[inside].min()) / (np.ptp(values[inside]) or 1)
        shown[inside] = 1 - scaled if inverted else scaled
    return shown


def _is_padding(pixels: Any, scan: Any) -> Bools:
    """By C.7.5.1.1.2: the stored values from the padding value to its range's limit."""
    kind = {"float32": "Float", "float64": "DoubleFloat"}.get(pixels.dtype.name, "")
    stated = (_first(scan, f"{kind}PixelPadding{name}") for name in ("Value", "RangeLimit"))
    ends = np.array([end for end in stated if end is not None])
    if not len(ends):
        return np.zeros(pixels.shape, bool)
    if pixels.itemsize == 2:  # writers mistake the sign: 63536 for -2000
        ends = ends.astype(np.int64).astype(pixels.dtype)
    return np.asarray((ends.min() <= pixels) & (pixels <= ends.max()))


def _stored_frame(scan: Any, frame: int) -> Any:
    from pydicom import pixels, uid

    if not scan.file_meta.get("TransferSyntaxUID"):
        implicit, little = scan.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    decoder = pixels.get_decoder(scan.file_meta.TransferSyntaxUID)
    missing = f"its {decoder.UID.name} needs a decoder: {'; '.join(decoder.missing_dependencies)}"
    if not decoder.is_available:
        raise ImportError(missing)
    try:
        return pixels.pixel_array(scan, index=frame)
    except RuntimeError as error:
        reasons = str(error).splitlines()[1:]  # a line for each plugin that was tried
        if decoder.missing_dependencies and reasons and all(map(_UNSUPPORTED.search, reasons)):
            raise ImportError(missing) from error
        raise ValueError(f"no installed decoder reads its {decoder.UID.name}") from error


def _group(scan: Any, name: str, frame: int) -> Any:
    """Return the data set that holds a frame's `name`. Enhanced CT and MR keep it in a functional group."""
    own = list(scan.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for groups in (*own, *(scan.get("SharedFunctionalGroupsSequence") or ())):
        if groups.get(name):
            return groups.get(name)[0]
    return scan


def _rescaled(pixels: Any, scan: Any, frame: int) -> Floats:
    """Convert stored pixel values to the modality's units, such as Hounsfield units."""
    source = _group(scan, "PixelValueTransformationSequence", frame)
    if source.get("ModalityLUTSequence"):
        return _looked_up(pixels, source.ModalityLUTSequence[0], scan)[0]
    slope, intercept = _first(source, "RescaleSlope") or 1, _first(source, "RescaleIntercept") or 0
    return np.asarray(pixels.astype(np.float64) * slope + intercept)


def _in_own_window(values: Floats, scan: Any, frame: int) -> Floats | None:
    """Apply the file's table or its first window, if it has either."""
    source = _group(scan, "FrameVOILUTSequence", frame)
    if source.get("VOILUTSequence"):
        entries, top = _looked_up(values, source.VOILUTSequence[0], scan)
        return entries / top
    centre, width = _first(source, "WindowCenter"), _first(source, "WindowWidth") or 0
    return None if centre is None or width <= 0 else _in_window(values, centre, width, source.get("VOILUTFunction"))


def _in_window(values: Floats, centre: float, width: float, function: str | None = None) -> Floats:
    """Map the modality's units to [0, 1] by C.11.2.1."""
    if function == "SIGMOID":
        return np.asarray(1 / (1 + np.exp(-4 * (values - centre) / width)))
    if function != "LINEAR_EXACT" and width >= 1:
        centre, width = centre - 0.5, width - 1
    return np.asarray(np.clip((values - centre) / width + 0.5, 0, 1) if width else values > centre, np.float64)


def _looked_up(values: Any, table: Any, scan: Any) -> tuple[Floats, int]:
    """Return each value's entry in a lookup table, and the largest entry that the table's bit depth allows.

    pydicom's own functions keep the index in the type of the entries or of the pixels, where it can overflow.
    """
    count, first, bits = table.LUTDescriptor
    count, data = count % 2**16 or 2**16, table.LUTData
    if isinstance(data, bytes):  # entries of 8 bits come either packed, or one to a word
        data = np.frombuffer(data, "u1" if len(data) < 2 * count else "<u2" if scan.original_encoding[1] else ">u2")
    if first >= 2**15 and (scan.get("PixelRepresentation") or values.min() < 0):  # negative, but written as unsigned
        first -= 2**16
    entries = np.array(data, np.float64, ndmin=1)[:count]
    positions = np.clip(np.rint(values.astype(np.float64)) - first, 0, len(entries) - 1).astype(np.intp)
    return entries[positions], 2 ** max(bits, int(entries.max()).bit_length()) - 1


def _first(source: Any, name: str) -> float | None:
    """Return the first of an element's numbers, or None if the element is absent or empty."""
    if name not in source or source[name].is_empty:
        return None
    return float(source[name].value[0] if source[name].VM > 1 else source[name].value)
