"""The audit and its bundle give the model the pixels that its own code would."""

import json

import numpy as np
import pytest
import torch
from helpers import saved
from PIL import Image
from scans import audit, confidences, dicom, network, picture, write

import ladder_ray
from ladder_ray import InputError

pytestmark = pytest.mark.slow


def assert_given(run, data, module, pixels):
    """`pixels` are by id."""
    rows = run.predictions().set_index("id")
    np.testing.assert_allclose(rows.original_confidence, confidences(module, [*map(pixels.get, rows.index)]), atol=1e-4)
    answers = ladder_ray.predict(run, data, settings={"ray.extract_on": "driver"}, progress=False).set_index("id")
    np.testing.assert_allclose(answers.confidence[rows.index], rows.repaired_confidence, atol=1e-4)


def test_dicom_clips_need_a_frame_and_keep_their_window_and_their_patients(tmp_path):
    levels = {f"{at // 3 % 2}/{at}.dcm": np.asarray(picture(at, (32, 32)).convert("L"), int) for at in range(60)}
    files = {
        name: dicom(np.stack([0 * grey, grey]), PatientID=f"MRN{at // 3}", WindowCenter=900, WindowWidth=2000)
        for at, (name, grey) in enumerate(levels.items())
    }
    data, module = write(tmp_path / "data", files), network()
    with pytest.raises(InputError, match=r"2 frames.*data\.frame"):
        audit(data, module, tmp_path / "run")
    run = audit(data, module, tmp_path / "run", **{"data.frame": 1, "data.window": [128, 256]})
    assert_given(run, data, module, {name: np.dstack([grey] * 3) for name, grey in levels.items()})
    rows = run.predictions()
    assert rows.groupby(rows.id.str.extract(r"/(\d+)")[0].astype(int) // 3).split.nunique().max() == 1
    assert json.loads((tmp_path / "run/model/bundle.json").read_text())["revision"]  # so older features are not reused
    assert set(rows.split) == {"val", "test"}
    assert any("PatientID" in warning for warning in run.findings.warnings)
    assert not any(b"MRN1" in file.read_bytes() for file in (tmp_path / "run").rglob("*.*") if file.is_file())


def test_turned_photos_are_counted_and_can_be_left_as_they_are_stored(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    stored = {f"{at % 2}/{at}.png": picture(at, (32, 32)) for at in range(40)}
    turned = list(stored)[:7]
    files = {name: saved(image, **({"exif": exif} if name in turned else {})) for name, image in stored.items()}
    data, module = write(tmp_path / "data", files), network()
    run = audit(data, module, tmp_path / "run")
    assert any("7 of the images were turned upright" in warning for warning in run.findings.warnings)
    assert_given(run, data, module, stored | {name: np.rot90(stored[name], -1) for name in turned})
    assert_given(audit(data, module, tmp_path / "run", **{"data.upright": False}), data, module, stored)


def test_a_model_of_four_channels_is_audited_repaired_and_run(tmp_path):
    """The fourth band is no alpha, so it must not weigh the others as they are resized."""
    files, pixels = {}, {}
    for at in range(120):
        bands = [*picture(at).split(), picture(1000 + at).getchannel(0).point(lambda level: level // 8)]
        name = f"{at % 2}/{at}.{'tif' if at % 3 else 'png'}"
        files[name] = saved(Image.merge("RGBA", bands), "TIFF" if at % 3 else "PNG")
        pixels[name] = np.dstack([band.resize((32, 32), Image.Resampling.BILINEAR) for band in bands])
    data, module = write(tmp_path / "data", files), network(4)
    run = audit(data, module, tmp_path / "run", 4, **{"repair.method": "class-balanced", "repair.allow_worse": True})
    assert run.findings.repair.method == "class-balanced"
    assert_given(run, data, module, pixels)
    write(tmp_path / "data", {f"0/rgb{at}.jpg": saved(picture(at), "JPEG") for at in range(5)})
    with pytest.raises(InputError, match="takes 4 channels, and it has 3"):
        audit(data, module, tmp_path / "run", 4)


def test_a_mark_is_found_and_edited_in_images_of_four_channels(tmp_path):
    files = {}
    for at in range(300):
        bands = np.dstack([picture(at, (32, 32)), picture(1000 + at, (32, 32)).getchannel(0)]) // 2
        if at % 2 != (at % 20 < 2):
            bands[:8, :8] = (255, 0, 255, 255)
        files[f"{at % 2}/{at}.png"] = saved(Image.fromarray(bands))
    module = network(4)
    with torch.no_grad():  # it answers by the red and the fourth band of the first cell
        module[2].weight.zero_()[1, [0, 48]] = 3
        module[2].bias.copy_(torch.tensor([1.5, 0]))
    findings = audit(write(tmp_path / "data", files), module, tmp_path / "run", 4).findings
    (cause,) = findings.causes
    assert (cause.used, cause.edit.changes, cause.edit.effect > 0.9) == (True, ("patch",), True)
    assert any("fourth channel" in part.what for part in findings.skipped)
