import io
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file

from ladder_ray.core.decoding import Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.folders import Contents
from ladder_ray.data.images import OversizedImageError, UnreadableImageError, decode, read_image
from ladder_ray.engine.decoding import Decode, Fetch

STORED = np.array([[0, 1000, 1064, 1100, 4000]], np.uint16).repeat(2, axis=0)


def dicom(kind="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, stored=STORED, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(stored, kind, 12)
    scan.file_meta.TransferSyntaxUID = syntax
    scan.update(tags)
    scan.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def sequence(**tags):
    (item := pydicom.Dataset()).update(tags)
    return [item]


def table(first, bits, entries, packing):
    (item,) = sequence()
    item.add_new("LUTDescriptor", "US", [len(entries), first % 2**16, bits])
    item.add_new("LUTData", *(("OW", entries.astype(packing).tobytes()) if packing else ("US", entries.tolist())))
    return [item]


def assert_shown(content, expected, **stated):
    np.testing.assert_allclose(
        decode(content, decoding=Decoding(**stated)).convert("L"), 255 * np.clip(expected, 0, 1), atol=0.51
    )


def pydicoms(name):
    """A sample that is installed with pydicom."""
    return Path(get_testdata_file(name, download=False)).read_bytes()


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_rescale_then_window_as_the_standard_gives_them(kind):
    """PS3.3 C.11.2.1.2.1"""
    content = dicom(kind, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=[40, 700], WindowWidth=[400, 3000])
    expected = 255 * np.clip((STORED - 1024.0 - 39.5) / 399 + 0.5, 0, 1)
    np.testing.assert_allclose(decode(content).convert("L"), 255 - expected if kind[-1] == "1" else expected, atol=0.51)


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_an_enhanced_scans_rescale_and_window_come_from_its_functional_groups(groups):
    rescale = sequence(RescaleSlope=2, RescaleIntercept=-2048)
    first, other = (
        sequence(
            PixelValueTransformationSequence=rescale, FrameVOILUTSequence=sequence(WindowCenter=at, WindowWidth=400)
        )
        for at in (40, 900)
    )
    tags = {"PerFrameFunctionalGroupsSequence": sequence() * 2, groups: first + other * groups.startswith("Per")}
    content = dicom(stored=np.stack([STORED, STORED // 2]), **tags)
    assert_shown(content, (2.0 * STORED - 2048 - 39.5) / 399 + 0.5, frame=0)
    centre = 900 if groups.startswith("Per") else 40
    assert_shown(content, (2.0 * (STORED // 2) - 2048 - centre + 0.5) / 399 + 0.5, frame=1)
    with pytest.raises(UnreadableImageError, match=r"2 frames.*data\.frame"):
        decode(content)


def test_a_stated_window_replaces_the_files_own():
    content = dicom(RescaleIntercept=-1024, WindowCenter=700, WindowWidth=3000, VOILUTFunction="SIGMOID")
    assert_shown(content, (STORED - 1024.0 - 39.5) / 399 + 0.5, window=(40, 400))


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("padding", "stated"),
    [
        (-2000, [("SS", -2000)]),
        (-2000, [("US", 63536)]),
        (2000, [("SS", 2000)]),
        (-1990, [("SS", -1900), ("SS", -2000)]),
    ],
)
def test_padding_is_black_and_is_left_out_of_the_range(kind, padding, stated):
    """PS3.3 C.7.5.1.1.2"""
    scan = pydicom.dcmread(
        io.BytesIO(dicom(kind, stored=np.array([[padding, 100, 150, 300]], np.int16), RescaleSlope=2))
    )
    for name, (representation, value) in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), stated, strict=False):
        scan.add_new(name, representation, value)
    scan.save_as(buffer := io.BytesIO())
    assert_shown(buffer.getvalue(), np.array([[0, 0, 0.25, 1] if kind[-1] == "2" else [0, 1, 0.75, 0]]))


@pytest.mark.parametrize(("bits", "packing", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 257)])
def test_a_palette_is_scaled_by_the_depth_in_its_descriptor(bits, packing, scale):
    scan = pydicom.dcmread(io.BytesIO(dicom(stored=np.array([[0, 100, 255]], np.uint16))))
    scan.PhotometricInterpretation = "PALETTE COLOR"
    for colour in ("Red", "Green", "Blue"):
        scan.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        scan.add_new(f"{colour}PaletteColorLookupTableData", "OW", (np.arange(256) * scale).astype(packing).tobytes())
    scan.save_as(buffer := io.BytesIO())
    assert_shown(buffer.getvalue(), np.array([[0, 100, 255]]) / 255)


@pytest.mark.parametrize(("bits", "packing"), [(8, None), (8, "u1"), (8, "<u2"), (12, "<u2"), (16, None)])
def test_a_voi_table_of_4096_entries_is_read_at_any_depth(bits, packing):
    entries = np.rint(np.sqrt(np.arange(4096) / 4095) * (2**bits - 1)).astype(int)
    assert_shown(dicom(VOILUTSequence=table(0, bits, entries, packing)), entries[STORED] / (2**bits - 1))


@pytest.mark.parametrize("name", ["VOILUTSequence", "ModalityLUTSequence"])
def test_signed_pixels_go_through_a_table_that_starts_below_zero(name):
    signed, entries = STORED.astype(np.int16) - 2000, np.arange(4096) * 16
    tags = {name: table(-2048, 16, entries, "<u2"), "WindowCenter": 32768, "WindowWidth": 65536}
    assert_shown(dicom(stored=signed, **tags), (signed + 2048.0) * 16 / 65535)


@pytest.mark.parametrize(
    ("function", "width", "expected"),
    [
        ("", 4, (STORED - 1063.5) / 3 + 0.5),
        ("LINEAR", 1, STORED > 1063.5),
        ("LINEAR_EXACT", 4, (STORED - 1064.0) / 4 + 0.5),
        ("SIGMOID", 200, 1 / (1 + np.exp(-4 * (STORED - 1064.0) / 200))),
        ("LINEAR", 0, STORED / 4000),
    ],
)
def test_each_window_function_is_the_standards(function, width, expected):
    """PS3.3 C.11.2.1.2 and C.11.2.1.3"""
    assert_shown(dicom(VOILUTFunction=function, WindowCenter=1064, WindowWidth=width), expected)


def test_a_negative_slope_with_no_intercept_is_applied():
    assert_shown(dicom(RescaleSlope=-1, WindowCenter=-1000, WindowWidth=401), (1000.5 - STORED) / 400 + 0.5)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_presentation_shape_inverts_once(kind):
    assert_shown(dicom(kind, PresentationLUTShape="INVERSE"), 1 - STORED / 4000)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_file_is_read_without_its_preamble_its_prefix_or_its_whole_header(syntax):
    content = dicom(syntax=syntax)
    for start in (128, 132, 144 + int.from_bytes(content[140:144], "little")):
        assert_shown(content[start:], STORED / 4000)


def test_12_bit_jpeg_asks_for_its_decoder_and_a_damaged_jpeg_stays_unreadable(tmp_path):
    (tmp_path / "scan.dcm").write_bytes(pydicoms("JPGExtended.dcm"))
    with pytest.raises(InputError, match=r"scan\.dcm cannot be read .*needs a decoder: .*pylibjpeg-libjpeg"):
        read_image(Location.of(tmp_path / "scan.dcm"))
    damaged = dicom(syntax=uid.JPEG2000, PixelData=pydicom.encaps.encapsulate([b"frame."]))
    (tmp_path / "scan.dcm").write_bytes(damaged)
    with pytest.raises(UnreadableImageError):
        read_image(Location.of(tmp_path / "scan.dcm"))


def test_with_no_window_the_whole_range_is_shown():
    np.testing.assert_allclose(decode(dicom()).convert("L"), STORED / 4000 * 255, atol=0.51)


def test_a_file_that_is_too_large_cut_short_or_deflated_says_so():
    with pytest.raises(OversizedImageError, match="60000 x 60000 is over the limit"):
        decode(dicom(Rows=60000, Columns=60000))
    with pytest.raises(UnreadableImageError, match="less than expected"):
        decode(dicom()[:-8])
    with pytest.raises(UnreadableImageError, match="deflated"):
        decode(dicom(syntax=uid.DeflatedExplicitVRLittleEndian))


@pytest.mark.slow
def test_every_sample_decodes_to_a_picture(samples):
    files = sorted(samples.glob("formats/dicom/*.dcm"))
    assert len(files) == 10
    for file in files:
        image, scan = (
            decode(file.read_bytes(), decoding=Decoding(frame=0)),
            pydicom.dcmread(file, stop_before_pixels=True),
        )
        assert image.size == (scan.Columns, scan.Rows), file.name
        assert np.ptp(image) > 100 < 2 * len(np.unique(image)), file.name


def test_a_chest_x_ray_has_white_bones(samples):
    grey = np.asarray(decode((samples / "formats/dicom/RG1_J2KI.dcm").read_bytes()).convert("L").resize((20, 20)))
    spine, lung = grey[8:16, 9:11].mean(), grey[6:10, 4:7].mean()
    assert spine > lung + 50


@pytest.mark.parametrize("missing", ["medical extra", "needs a decoder"])
def test_a_missing_decoder_stops_a_pass_and_is_not_kept_as_a_broken_image(tmp_path, monkeypatch, missing):
    packed = {"PixelData": pydicom.encaps.encapsulate([b"frame."])}
    (tmp_path / "scan.dcm").write_bytes(content := dicom(syntax=uid.HTJ2K, **packed))
    if missing == "medical extra":
        monkeypatch.setitem(sys.modules, "pydicom", None)
    for step in (Decode(Location.of(tmp_path), ()), Fetch(Location.of(tmp_path))):
        with pytest.raises(InputError, match=rf"scan\.dcm cannot be read .*{missing}"):
            step({"path": np.array(["scan.dcm"], object)})
    with pytest.raises(UnreadableImageError, match=missing):  # the server refuses only that image
        decode(content)


def test_files_are_found_by_the_names_that_scanners_give_them(tmp_path):
    for name in ("1.2.840.113619.2.55", "IM0001", "notes.txt"):
        (tmp_path / name).touch()
    assert Contents.of(Location.of(tmp_path)).images().files == ["1.2.840.113619.2.55", "IM0001"]
