"""`ladder copies`, and `ladder labels --train`: the commands that read a run's data again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import NO_ENCODER, features_table
from marked import planted
from PIL import Image

import ladder_ray

pytestmark = pytest.mark.slow
FLIPPED = {"odd digit": "even digit", "even digit": "odd digit"}


@pytest.fixture(scope="module")
def with_copies(case, tmp_path_factory):
    """The digits, and three photos that each have a copy: a cropped leak, a conflict, and one within train."""
    data = shutil.copytree(case, tmp_path_factory.mktemp("copies") / "data")
    photos = [Image.fromarray(pixels.transpose(1, 2, 0)).resize((96, 96)) for pixels in planted()[[1, 4, 7]]]
    copies = [photos[0].crop((5, 3, 94, 90)), photos[1].resize((70, 70)), photos[2]]
    rows = [("train", "odd digit"), ("val", "odd digit"), ("train", "odd digit")]
    rows += [("val", "odd digit"), ("val", "even digit"), ("train", "odd digit")]
    for name, image in zip("abcABC", photos + copies, strict=True):
        image.save(data / f"images/{name.lower()}{int(name.isupper())}.jpg", quality=90 if name.isupper() else 97)
    added = pd.DataFrame(rows, columns=["split", "label"]).assign(
        file_name=[f"images/{name}{at}.jpg" for at in "01" for name in "abc"]
    )
    truth = pd.read_csv(data / "truth.csv")
    train = truth[truth.split == "train"].iloc[100:300][["file_name", "label", "split"]]
    train.iloc[:5, 1] = train.label[:5].map(FLIPPED)
    pd.concat([pd.read_csv(data / "metadata.csv").query("split != 'train'"), train, added]).to_csv(
        data / "metadata.csv", index=False
    )
    settings = NO_ENCODER | {"confounders.enabled": False, "repair.minutes": 0}
    run = ladder_ray.audit(data, model=data / "model", out=data.parent / "run", settings=settings, progress=False)
    return run, train.file_name[:5]


def test_copies_are_listed_across_and_within_the_splits_and_pictured(with_copies, tmp_path):
    listed = ladder_ray.copies(with_copies[0], out=tmp_path / "copies.html", progress=False)
    photos = listed[listed.id.str.endswith(".jpg")].groupby("set")
    assert [(sorted(found.id), found.leak.all(), found.conflict.all()) for _, found in photos] == [
        (["images/b0.jpg", "images/b1.jpg"], False, True),
        (["images/a0.jpg", "images/a1.jpg"], True, False),
        (["images/c0.jpg", "images/c1.jpg"], False, False),
    ]
    assert (tmp_path / "copies.html").read_text().count("<img ") == len(listed)
    ladder_ray.copies(with_copies[0], out=tmp_path / "copies.csv", progress=False)
    assert pd.read_csv(tmp_path / "copies.csv").id.tolist() == listed.id.tolist()


def test_wrong_labels_in_train_come_first(with_copies):
    run, flipped = with_copies
    listed = ladder_ray.labels(run, train=True, progress=False)
    assert listed.query("split == 'train'").id[:15].isin(flipped).sum() >= 4
    assert "train" not in set(ladder_ray.labels(run, progress=False).split)


def test_data_that_no_longer_holds_the_runs_images_is_not_shown(with_copies):
    """A stranger's run may name any place as its data."""
    run = with_copies[0]
    table = Path(run.findings.data, "metadata.csv")
    listed = table.read_text()
    pd.read_csv(table).query("split == 'train'").to_csv(table, index=False)
    with pytest.raises(ladder_ray.InputError, match="no longer holds the images"):
        ladder_ray.copies(run, progress=False)
    table.write_text(listed)


def test_features_have_no_copies_to_look_for(tmp_path):
    run = ladder_ray.audit(features_table(), out=tmp_path, settings={"ray.fit_on": "driver"}, progress=False)
    with pytest.raises(ladder_ray.InputError, match="from features alone"):
        ladder_ray.copies(run, progress=False)
