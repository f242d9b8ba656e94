import numpy as np
import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.table import read_table, read_train_rows, read_training_table

CLEAN = "file_name,label,split\na/1.jpg,cat,val\na/2.jpg,big dog,test\na/3.jpg,cat,train\n"


@pytest.fixture
def read(tmp_path):
    def reader(text=None, files=("a/1.jpg", "a/2.jpg"), encoding="utf-8", **settings):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        if text is not None:
            (tmp_path / "metadata.csv").write_bytes(text.encode(encoding))
        return read_table(Location.of(tmp_path), ("cat", "big dog"), DataSettings(**settings), 0)

    return reader


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        "My images,,\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("file_name,label", "File Name,LABEL").replace("big dog", "Big_Dog").replace("val", "Validation"),
    ],
)
def test_a_table_as_people_save_it_reads_the_same(read, text):
    table = read(text)
    assert table.paths.tolist() == ["a/1.jpg", "a/2.jpg"]  # the train image does not even exist
    assert (table.labels.tolist(), table.is_test.tolist()) == ([0, 1], [False, True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("big dog", "Dgo"), r'metadata.csv, row 3: label "Dgo" is not one of .* \(cat, big dog\)'),
        (CLEAN.replace("a/2.jpg", "a/9.jpg"), "row 3: the image .*9.jpg does not exist"),
        (CLEAN.replace("a/2.jpg", "./a/1.jpg"), "row 3: image .* is already in metadata.csv, row 2"),
        (CLEAN.replace("big dog", ""), 'row 3: "label" is empty'),
        (CLEAN.replace("test", "holdout"), 'row 3: split "holdout"'),
        (CLEAN.replace("val", "train"), 'no "val" rows'),
        (CLEAN.replace("big dog", "big, dog"), "row 3: more cells"),
        (CLEAN.replace("label", "kind"), 'no column "label"'),
        ("file_name,label\n", "no rows"),
        ("", "no column called"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_test_image_is_never_learnt_from(read, tmp_path):
    read(CLEAN + "./a/2.jpg,big dog,train\n")
    with pytest.raises(InputError, match=r"row 5: image .* is already in metadata.csv, row 3"):
        read_train_rows(Location.of(tmp_path), ("cat", "big dog"), DataSettings(), {})
    with pytest.raises(InputError, match=r"row 5: image .* is already in metadata.csv, row 3"):
        read_training_table(Location.of(tmp_path), DataSettings())


def test_another_encoding_is_named_not_guessed(read):
    with pytest.raises(InputError, match="line 3: not UTF-8"):
        read(CLEAN.replace("big dog", "chién"), encoding="cp1252")


def test_the_id_column_names_the_images(read):
    assert read("id,file_name,label,split\n007,a/2.jpg,cat,val\n8,a/1.jpg,cat,val\n").ids.tolist() == ["8", "007"]


def test_class_folders_are_split_evenly(read):
    table = read(files=[f"{name}/{at}.PNG" for name in ("cat", "big_dog") for at in range(20)] + ["cat/.hidden.png"])
    assert np.bincount(table.labels).tolist() == [20, 20]
    assert np.bincount(table.labels[table.is_test]).tolist() == [6, 6]


def test_split_folders_are_kept(read):
    table = read(files=["val/cat/1.png", "test/big dog/2.png", "train/cat/3.png"])
    assert dict(zip(table.paths, table.is_test, strict=True)) == {"val/cat/1.png": False, "test/big dog/2.png": True}


def test_a_patient_lands_in_one_split_and_columns_are_read_only_when_named(read):
    files = [f"{at}.jpg" for at in range(40)]
    rows = [f"{at}.jpg,cat,p{at // 4},{at or 'NA'},{'Aab'[at % 3]}" for at in range(40)]
    text = "\n".join(["file_name,label,patient,age,site", *rows])
    assert read(text, files).columns == {}
    table = read(text, files, group_column="patient", attribute_columns=("age", "site"))
    assert table.is_test.sum() == 12
    assert not set(table.groups[table.is_test]) & set(table.groups[~table.is_test])
    assert np.nansum(table.columns["age"]) == sum(range(40))
    assert set(table.columns["site"]) == {"A", "b"}


@pytest.mark.parametrize("number", ["34,5", "1 200", "1\u202f200,5"])
def test_a_number_that_could_be_read_two_ways_is_not_taken_for_a_category(read, number):
    with pytest.raises(InputError, match=r'row 3: .* in "age" is not a number'):
        read(f"file_name;label;age\na/1.jpg;cat;61\na/2.jpg;cat;{number}\n", attribute_columns="age")
