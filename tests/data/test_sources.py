"""Tables that are not CSV, and files with images inside, when something is wrong with them."""

import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
import torchvision
from helpers import write_tar

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.objects import tables_of
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.reading import Data
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.unpack import unpack

PETS = Classes(("cat", "dog"))


def read(place, classes=PETS):
    return Data(Location.of(place), DataSettings()).audited(classes)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"1.jpg": b"a", "1.cls": b"0", "2.cls": b"1"}, 'the sample "2" has 0 images'),
        ({"1.jpg": b"a", "1.mask.png": b"b", "1.cls": b"0"}, 'the sample "1" has 2 images'),
        ({"1.jpg": b"a", "1.json": b"{"}, "1.json, line 1: not JSON"),
        ({"1.jpg": b"a", "1.cls": b"0", "2.jpg": b"b"}, 'a.tar, 2.jpg: "cls" is empty'),
    ],
)
def test_a_bad_shard_names_the_sample(tmp_path, members, message):
    with pytest.raises(InputError, match=message):
        read(write_tar(tmp_path / "a.tar", members))


@pytest.mark.parametrize(
    ("name", "message"), [("a.parquet", "as Parquet"), ("a.tar", "as a tar"), ("a.jsonl", "line 1")]
)
def test_a_damaged_file_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"[1]")
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_tables_own_names_for_its_indices_decide_their_order(tmp_path):
    features = datasets.Features(
        {"image": datasets.Value("binary"), "label": datasets.ClassLabel(names=["dog", "cat"])}
    )
    datasets.Dataset.from_dict({"image": [b"a", b"b"], "label": [0, 1]}, features).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path).labels.tolist() == [1, 0]
    assert read(tmp_path, Classes.numbered(2)).labels.tolist() == [0, 1]
    for others in (("cat", "hound"), ("cats", "dogs")):
        with pytest.raises(InputError, match='label "dog" is not one of'):
            read(tmp_path, Classes(others))


def test_a_shard_whose_split_is_unclear_is_not_pooled_with_train(tmp_path):
    for name in ("train-0.parquet", "holdout-0.parquet"):
        pd.DataFrame({"image": [name.encode()], "label": [0]}).to_parquet(tmp_path / name)
    with pytest.raises(InputError, match=r"holdout-0\.parquet does not say if it is train, val or test"):
        read(tmp_path)


def test_a_frames_features_may_be_whole_numbers_and_its_other_columns_anything():
    frame = pd.DataFrame(
        {"features": [[1, 2], [3, 4]], "logits": list(np.ones((2, 1))), "boxes": [[[0.5], [1, 2]], None]}
    )
    (table,) = tables_of(frame)
    assert table.select(["features", "logits"]).to_pydict() == {"features": [[1, 2], [3, 4]], "logits": [[1], [1]]}


def test_unpacked_images_keep_their_fingerprints_when_labels_change_and_come_back_when_lost(tmp_path):
    def unpacked(labels):
        pd.DataFrame({"image": [b"a", b"b", b"a"], "label": labels}).to_parquet(tmp_path / "a.parquet")
        stages = Location.of(tmp_path / "stages")
        return with_fingerprints(
            unpack(read(tmp_path / "a.parquet"), stages, Progress()), stages, serial_map, DataSettings()
        )

    first = unpacked([0, 1, 0])
    (first.root / first.paths[1]).remove()
    second = unpacked([1, 1, 0])
    assert [(second.root / path).read() for path in second.paths] == [b"a", b"b", b"a"]
    assert (second.ids[:].tolist(), second.fingerprints[:].tolist()) == (
        ["0", "1", "2"],
        first.fingerprints[:].tolist(),
    )
    assert first.fingerprints[0] == first.fingerprints[2] != first.fingerprints[1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(torch.rand(3, 4, 4), 0)], "Item 0 .* may have been preprocessed"),
        ([(1, 2, 3)], "Item 0"),
        (iter([]), "cannot be"),
    ],
)
def test_what_cannot_be_taken_from_python_says_why(data, message):
    with pytest.raises(InputError, match=message):
        list(tables_of(data))


@pytest.mark.parametrize(
    "text",
    [
        "label,feature_1,feature_0,logit\ncat,2,1,-8\ndog,6,5,8\n",
        'label,features,logits\ncat,"[1, 2]",[-8]\ndog,5 6,8.0\n',
        "label;feature_0;feature_1;logit\ncat;1,0;2;-8,0\ndog;5;6,00;8\n",
    ],
)
def test_features_give_their_logits_back(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    sheet = Data(Location.of(tmp_path / "a.csv"), DataSettings()).sheet
    precomputed = Precomputed.of(sheet)
    (vectors,) = (batch for part in precomputed.parts(sheet) for batch in precomputed.read(part))
    assert vectors[:, :2].tolist() == [[1, 2], [5, 6]]
    np.testing.assert_array_equal(vectors @ precomputed.layer[0].T, [[-8], [8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label;feature_0;logit\ncat;1;1\ndog;2;nan\n", 'row 3: "logit" is missing, NaN or infinite'),
        ("label;feature_0;logit\ncat;1;high\n", 'row 2: "high" in "logit" is not a number'),
        ("label;feature_0;logit\ncat;950;1\ndog;1.200;2\n", 'row 3: "1.200" in "feature_0" is ambiguous'),
        ("label;features;logit\ncat;[1. 2. ... 9.];1\n", "cut short when it was printed"),
        ("label;feature_0;feature_2;logit\ncat;1;1;1\n", "a gap or a repeat"),
        ("label;features;logit\ncat;1 2;1\ndog;1;1\n", 'row 3: "features" is not as long'),
        ("label;file_name\ncat;a.jpg\n", "To audit images, give --model"),
    ],
)
def test_bad_features_name_their_row(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Precomputed.of(Data(Location.of(tmp_path / "a.csv"), DataSettings()).sheet)


def test_a_cell_may_hold_seven_thousand_numbers(tmp_path):
    features = np.random.default_rng(0).normal(size=(3, 7000))
    pd.DataFrame({"label": 0, "features": features.tolist(), "logit": -2}).to_csv(tmp_path / "a.csv")
    sheet = Data(Location.of(tmp_path / "a.csv"), DataSettings()).sheet
    (vectors,) = (precomputed := Precomputed.of(sheet)).read(*precomputed.parts(sheet))
    np.testing.assert_allclose(vectors[:, :-1], features, rtol=1e-6)


MEMORY = """
import sys
import pandas, scipy.special
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.data.precomputed import Precomputed

def peak_after(file):
    sheet = Data(Location.of(file), DataSettings(), images=False).sheet
    precomputed = Precomputed.of(sheet)
    assert sum(len(batch) for part in precomputed.parts(sheet) for batch in precomputed.read(part)) == len(sheet)
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024

before = peak_after(sys.argv[1])
print(peak_after(sys.argv[2]) - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("lists", [False, True])
def test_a_table_of_features_is_read_in_under_three_times_its_size(tmp_path, lists):
    features = np.random.default_rng(0).normal(size=(9500, 512)).round(4)
    frame = pd.DataFrame({"features": features.tolist()}) if lists else pd.DataFrame(features).add_prefix("feature_")
    for name, rows in (("small.csv", 10), ("large.csv", None)):
        frame[:rows].assign(label=0, logit=features[:rows, 0]).to_csv(tmp_path / name, index=False)
    growth = subprocess.check_output([sys.executable, "-c", MEMORY, tmp_path / "small.csv", tmp_path / "large.csv"])
    print(size := (tmp_path / "large.csv").stat().st_size, int(growth))
    assert 35e6 < size > int(growth) / 3


def test_a_linked_table_is_read_by_its_own_name_and_its_images_go_before_their_names(tmp_path):
    rows = {"file_name": ["gone/1.jpg", "gone/2.jpg"], "image": [b"a", b"b"], "label": ["cat", "dog"]}
    pd.DataFrame(rows).to_parquet(tmp_path / "0a1b2c")
    (tmp_path / "val.parquet").symlink_to(tmp_path / "0a1b2c")
    assert [image for archive in read(tmp_path / "val.parquet").archives for image in archive.images()] == [b"a", b"b"]


def test_a_torchvision_folder_with_synsets_is_labelled_by_them(tmp_path):
    for synset in ("n02084071", "n02121620"):
        (tmp_path / synset).mkdir()
        (tmp_path / synset / "1.jpg").touch()
    folder = torchvision.datasets.ImageFolder(tmp_path)
    folder.wnids, folder.classes = folder.classes, [("dog", "hound"), ("cat", "true cat")]  # as its ImageNet does
    pq.write_table(*tables_of(folder), tmp_path / "kept.parquet")
    assert read(tmp_path / "kept.parquet", Classes(PETS.names, {"n02121620": 0, "n02084071": 1})).labels.tolist() == [
        1,
        0,
    ]
