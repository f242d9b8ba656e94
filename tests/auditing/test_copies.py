"""Images that are not independent count as one."""

import pytest
from helpers import saved
from PIL import Image
from scans import audit, network, picture, write

pytestmark = pytest.mark.slow


def test_resaved_copies_are_not_held_out_and_conflicts_are_reported_once(tmp_path):
    exif = Image.Exif()
    exif[271] = "another header"
    files = {
        f"{split}/{seed % 2}/{seed}.jpg": saved(picture(seed, (96, 96)), "JPEG", quality=95)
        for split, seeds in {"train": range(20), "val": range(20, 60), "test": range(60, 80)}.items()
        for seed in seeds
    }
    files |= {
        "val/0/again.jpg": saved(picture(0, (96, 96)), "JPEG"),
        "val/1/header.jpg": saved(picture(1, (96, 96)), "JPEG", quality=95, exif=exif),
        "test/0/small.png": saved(picture(2, (96, 96)).resize((60, 50))),
        "val/0/relabelled.png": saved(picture(3, (96, 96))),
        "test/0/of-val.jpg": saved(picture(20, (96, 96)).resize((128, 128)), "JPEG"),
        "val/0/twin.png": saved(picture(22, (96, 96))),
        "val/1/rival.png": saved(picture(24, (96, 96))),
    }
    data = write(tmp_path / "data", files)
    findings = audit(data, network(), tmp_path / "run").findings
    assert {file.what: file.why for file in findings.left_out} == {
        **dict.fromkeys(["val/0/again.jpg", "val/1/header.jpg", "test/0/small.png"], "It is a copy of a train image"),
        "val/0/relabelled.png": "It is a copy of a train image with another label",
        "test/0/of-val.jpg": "It is a test image that is a copy of a val image",
    }
    assert [(copy.what, copy.why) for copy in findings.duplicates] == [
        ("val/1/rival.png (val)", "the same as val/0/24.jpg (val) with another label"),
        ("val/0/twin.png (val)", "the same as val/0/22.jpg (val)"),
    ]
    said = " ".join([*findings.warnings, *(part.why for part in findings.skipped)])
    assert "3 of the images were left out. They are copies of train images." in said
    assert "1 of the images was left out. It is a test image that is a copy of a val image." in said
    assert (said.count("of a val image"), "labels conflict: 2 of the images" in said) == (1, True)
    assert audit(data, network(), tmp_path / "run").findings.left_out == findings.left_out


def test_with_no_splits_the_copies_of_an_image_stay_on_one_side(tmp_path):
    files = {
        f"{seed % 2}/{seed}-{side}.jpg": saved(picture(seed, (96, 96)).resize((side, side)), "JPEG", quality=85)
        for seed in range(30)
        for side in (64, 96, 120)
    }
    rows = audit(write(tmp_path / "data", files), network(), tmp_path / "run").predictions()
    assert rows.groupby(rows.id.str.split("-").str[0]).split.nunique().max() == 1
    assert (rows.split == "test").sum() == 27
