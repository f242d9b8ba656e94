import io
import sys

import numpy as np
import pydicom
import pytest
from pydicom import uid

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.images import OversizedImageError, UnreadableImageError, decode, find_images
from ladder_ray.engine.decoding import Decode, Fetch

STORED = np.array([[0, 1000, 1064, 1100, 4000]], np.uint16).repeat(2, axis=0)


def dicom(kind="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(STORED, kind, 12)
    scan.file_meta.TransferSyntaxUID = syntax
    scan.update(tags)
    scan.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_rescale_then_window_as_the_standard_gives_them(kind):
    """PS3.3 C.11.2.1.2.1"""
    content = dicom(kind, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=[40, 700], WindowWidth=[400, 3000])
    expected = 255 * np.clip((STORED - 1024.0 - 39.5) / 399 + 0.5, 0, 1)
    np.testing.assert_allclose(decode(content).convert("L"), 255 - expected if kind[-1] == "1" else expected, atol=0.51)


def test_with_no_window_the_whole_range_is_shown():
    np.testing.assert_allclose(decode(dicom()).convert("L"), STORED / 4000 * 255, atol=0.51)


def test_a_file_that_is_too_large_cut_short_or_deflated_says_so():
    with pytest.raises(OversizedImageError, match="60000 x 60000 is over the limit"):
        decode(dicom(Rows=60000, Columns=60000))
    with pytest.raises(UnreadableImageError, match="less than expected"):
        decode(dicom()[:-8])
    with pytest.raises(UnreadableImageError, match="deflated"):
        decode(dicom(syntax=uid.DeflatedExplicitVRLittleEndian))


def test_every_sample_decodes_to_a_picture(samples):
    files = sorted(samples.glob("formats/dicom/*.dcm"))
    assert len(files) == 10
    for file in files:
        image, scan = decode(file.read_bytes()), pydicom.dcmread(file, stop_before_pixels=True)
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
    assert find_images(Location.of(tmp_path)) == ["1.2.840.113619.2.55", "IM0001"]
