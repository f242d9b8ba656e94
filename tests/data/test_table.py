import numpy as np
import pandas as pd
import pytest

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data

PETS = Classes(("cat", "big dog"), {"n02121620": 0, "n02084071": 1})
FINDING = Classes(("no edema", "edema"), {}, "edema")
CLEAN = "file_name,label,split\na/1.jpg,cat,val\na/2.jpg,big dog,test\na/3.jpg,cat,train\n"
NOTED = "file_name,label,split,note\na/1.jpg,cat,val,{}\na/2.jpg,big dog,test,{}\n"


@pytest.fixture
def read(tmp_path):
    def reader(text=None, files=("a/1.jpg", "a/2.jpg"), encoding="utf-8", classes=PETS, stated=None, **settings):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        if text is not None:
            (tmp_path / "metadata.csv").write_bytes(text.encode(encoding))
        return Data(Location.of(tmp_path), DataSettings(encoding=stated, **settings)).audited(classes)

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
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", "\r"),
        NOTED.format(' "a, b"', "").replace("test,", "test").replace(",cat", ', "cat"'),
        CLEAN.replace("val", "val,,"),
        "My images,,\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("file_name,label", "File Name,LABEL").replace("big dog", "Big_Dog").replace("val", "Validation"),
        CLEAN.replace("cat", "0").replace("big dog", "1.0"),
        NOTED.format('"two, ""or"" more,\nlines, of it" ', '5" wide'),
        CLEAN.replace("val", "1.0").replace("test", "2.0").replace("train", "0.0"),
        CLEAN.replace("cat", "n02121620").replace("big dog", "n02084071"),
        "id,filename,split,y,a\n1,a/1.jpg,1,0,1\n2,a/2.jpg,2,1,1\n3,a/3.jpg,0,0,0\n",
    ],
)
def test_a_table_as_people_save_it_reads_the_same(read, text):
    table = read(text)
    assert table.paths[:].tolist() == ["a/1.jpg", "a/2.jpg"]  # the train image does not even exist
    assert (table.labels.tolist(), table.is_test.tolist()) == ([0, 1], [False, True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("big dog", "Dgo"), r'metadata.csv, row 3: label "Dgo" is not one of .* \(cat, big dog\)'),
        (CLEAN.replace("a/2.jpg", "a/9.jpg"), "row 3: the image .*9.jpg does not exist"),
        (CLEAN.replace("a/2.jpg", "./a/1.jpg"), "row 3: image .* is already in metadata.csv, row 2"),
        (CLEAN.replace("cat,val", ",val"), 'row 2: "label" is empty'),
        (CLEAN.replace("test", "holdout"), 'row 3: split "holdout"'),
        (CLEAN.replace("val", "train"), 'no "val" rows'),
        (CLEAN.replace("big dog", "big, dog"), "row 3: more cells"),
        (NOTED.format('"blurred', "sharp"), "line 2: .* Is a quote left open"),
        (NOTED.format('"blurred', '"sharp"'), "line 2: .* Is a quote left open"),
        (CLEAN.replace("label", "kind"), 'no column "label"'),
        ("file_name,label\n", "no rows"),
        ("", "no column called"),
        (CLEAN.replace("cat", "1").replace("big dog", "2"), 'row 3: label "2" is not one of'),
        (CLEAN.replace("cat", "1"), 'row 2: label "1" is not one of'),
        (CLEAN + "./a/2.jpg,big dog,train\n", "row 5: image .* is already in metadata.csv, row 3"),
        ("file_name,label,split\na/1.jpg,cat,1\na/2.jpg,cat,1\na/3.jpg,cat,0\n", "split 0 usually means train"),
        (CLEAN.replace("a/", "/elsewhere/a/"), "Nor do 1 more. Give their folder with data.root"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_test_image_is_never_learnt_from(read, tmp_path):
    (tmp_path / "metadata.csv").write_text(CLEAN + "./a/2.jpg,big dog,train\n")
    with pytest.raises(InputError, match=r"row 5: image .* is already in metadata.csv, row 3"):
        Data(Location.of(tmp_path), DataSettings()).to_learn()


def test_a_patient_in_two_splits_is_named_unless_allowed(read):
    text = "file_name,label,split,patient\na/1.jpg,cat,val,7\na/2.jpg,cat,test,8\na/3.jpg,cat,train,8.0\n"
    with pytest.raises(InputError, match=r'row 4: patient "8" is in train here, and in test at metadata.csv, row 3'):
        read(text, group_column="patient")
    assert len(read(text, group_column="patient", allow_overlap=True)) == 2


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("path,y,split\nD:\\x\\a\\1.jpg,0,2\nD:\\x\\a\\2.jpg,1,0\n", {"path_prefix": "D:\\x", "val": 2, "test": 0}),
        ("who,scan,label,split\na,1,cat,val\na,2,big dog,test\n", {"image_column": "{who}/{scan}.jpg"}),
        (
            CLEAN.replace("label", "Big").replace("cat", "-1").replace("big dog", "1"),
            {"label_column": "big", "positive": 1},
        ),
        (CLEAN.replace("big dog", "pup|Dog").replace("cat", "hot dog"), {"positive": "dog"}),
        (CLEAN.replace("big dog", "\"['pup', 'dog']\"").replace("cat", ""), {"positive": "dog"}),
        (CLEAN.replace("big dog", "fox"), {"positive": "cat"}),
        (CLEAN.replace("split", "Set"), {}),
    ],
)
def test_another_layout_can_be_stated(read, text, settings):
    table = read(text, **settings)
    assert (table.paths[:].tolist(), table.labels.tolist()) == (["a/1.jpg", "a/2.jpg"], [0, 1])
    assert table.is_test.tolist() == [False, True]


@pytest.mark.parametrize("cells", [("0", "1"), ("FALSE", "TRUE"), ("no edema", "Edema"), ("0.0", "1.0")])
def test_a_finding_is_read_from_its_own_column(read, cells):
    text = "path,mass,Edema,split\na/1.jpg,1,{},val\na/2.jpg,0,{},val\n".format(*cells)
    assert read(text, classes=FINDING).labels.tolist() == [0, 1]


def test_classes_that_are_called_by_numbers_are_not_read_as_indices(read):
    grades = Classes(("1", "2", "3"))
    assert read(CLEAN.replace("cat", "1").replace("big dog", "2"), classes=grades).labels.tolist() == [0, 1]
    with pytest.raises(InputError, match='label "0" is not one of'):
        read(CLEAN.replace("cat", "0").replace("big dog", "2"), classes=grades)


def test_the_waterbirds_metadata_loads_as_it_is(samples, tmp_path):
    file = samples / "captions/metadata_waterbirds.csv"
    rows = pd.read_csv(file, dtype={"id": str}).query("split > 0").set_index("id")
    for name in rows.filename:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    table = Data(Location.of(file), DataSettings(root=str(tmp_path))).audited(Classes(("landbird", "waterbird")))
    assert np.bincount(table.is_test).tolist() == [1199, 5794]
    assert (table.labels.tolist(), table.columns) == (rows.y[table.ids].tolist(), {})


def test_another_encoding_is_named_not_guessed(read):
    text, classes = CLEAN.replace("big dog", "chién"), Classes(("cat", "chién"))
    with pytest.raises(InputError, match=r'row 3: "label" is not UTF-8.*data\.encoding=cp1252'):
        read(text, encoding="cp1252")
    assert read(text, encoding="cp1252", classes=classes, stated="cp1252").labels.tolist() == [0, 1]
    assert read(text, encoding="utf-16", classes=classes).labels.tolist() == [0, 1]
    assert read(NOTED.format("flou", "très net"), encoding="cp1252").labels.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv.gz", "a.tsv.bz2", "a.json", "a.jsonl.gz"])
def test_a_workbook_or_a_compressed_table_reads_the_same(read, tmp_path, name):
    expected, frame = read(CLEAN), pd.read_csv(tmp_path / "metadata.csv").assign(id=[7, 8, 9])
    if name.endswith("xlsx"):
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame({"About": ["Our images"]}).to_excel(book, sheet_name="Notes")
            frame.to_excel(book, startrow=2, index=False)
    elif "json" in name:
        frame.to_json(tmp_path / name, orient="records", lines="jsonl" in name)
    else:
        frame.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ",")
    table = Data(Location.of(tmp_path / name), DataSettings()).audited(PETS)
    assert (table.paths[:].tolist(), table.labels.tolist(), table.ids[:].tolist()) == (
        expected.paths[:].tolist(),
        [0, 1],
        ["7", "8"],
    )


def test_a_compressed_table_that_grows_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ladder_ray.data.delimited.MAX_BYTES", 10_000)
    pd.DataFrame({"label": [0] * 10_000}).to_csv(tmp_path / "a.csv.gz", index=False)
    with pytest.raises(InputError, match="over the limit"):
        Data(Location.of(tmp_path / "a.csv.gz"), DataSettings())


def test_the_id_column_names_the_images(read):
    assert read("id,file_name,label,split\n007,a/2.jpg,cat,val\n8,a/1.jpg,cat,val\n").ids[:].tolist() == ["8", "007"]


def test_class_folders_give_the_labels(read):
    table = read(files=[f"{name}/{at}.PNG" for name in ("cat", "big_dog") for at in range(20)] + ["cat/.hidden.png"])
    assert np.bincount(table.labels).tolist() == [20, 20]


def test_split_folders_are_kept(read):
    table = read(files=["val/cat/1.png", "test/big dog/2.png", "train/cat/3.png"])
    assert dict(zip(table.paths, table.is_test, strict=True)) == {"val/cat/1.png": False, "test/big dog/2.png": True}


def test_columns_are_read_only_when_named(read):
    files = [f"{at}.jpg" for at in range(40)]
    rows = [f"{at}.jpg,cat,p{at // 4},{at or 'NA'},{'Aab'[at % 3]}" for at in range(40)]
    text = "\n".join(["file_name,label,patient,age,site", *rows])
    assert read(text, files).columns == {}
    table = read(text, files, group_column="patient", attribute_columns=("age", "site"))
    assert np.bincount(table.groups).tolist() == [4] * 10
    assert np.nansum(table.columns["age"]) == sum(range(40))
    assert set(table.columns["site"]) == {"A", "b"}


@pytest.fixture
def with_columns(tmp_path):
    def reader(columns, **settings):
        pd.DataFrame(columns).assign(label="cat").to_csv(tmp_path / "a.csv", sep=";", index=False)
        return Data(Location.of(tmp_path / "a.csv"), DataSettings(**settings), images=False)

    return reader


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["61", "34,5", "1 200", "1\u202f200,5"], [61, 34.5, 1200, 1200.5]),
        (["EU", "NA", "APAC", "", "n/a"], ["EU", "NA", "APAC", "", ""]),
        (["1", "1.0", "02", "NA"], ["1", "1", "2", ""]),
    ],
)
def test_an_attribute_is_numbers_or_categories_as_they_were_meant(with_columns, cells, expected):
    assert with_columns({"x": cells}, attribute_columns="x").audited(PETS).columns["x"].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["950", "1.200", "30"], 'row 3: "1.200" in "x" is ambiguous'),
        (["1", "2", "3", "4", "old"], 'row 6: "old" in "x" is not a number'),
        ([f"v{at}" for at in range(101)], '"x" has 101 categories, over the limit of 100'),
    ],
)
def test_an_attribute_that_is_neither_gives_the_real_cause(with_columns, cells, message):
    with pytest.raises(InputError, match=message):
        with_columns({"x": cells}, attribute_columns="x").audited(PETS)


def test_a_patient_that_is_missing_is_no_patient(with_columns):
    columns = {"who": ["NA", "NA", "", "", "7", "7.0"], "split": ["val", "test", "val", "test", "val", "val"]}
    groups = with_columns(columns, group_column="who").audited(PETS).groups
    assert (len(set(groups)), groups[4] == groups[5]) == (5, True)


ROWS = np.arange(120)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Patient ID": ROWS // 4, "patient_age": ROWS % 30}, "Patient ID"),
        ({"lesion_id": ROWS // 2, "anon_subject_no": ROWS // 4, "study_id": ROWS}, "anon_subject_no"),
        ({"patient_id": ROWS, "age_group": ROWS % 12, "group": ROWS % 4, "lesion": ROWS % 3}, None),
    ],
)
def test_the_group_is_the_widest_column_that_is_named_like_one_and_repeats(with_columns, columns, expected):
    assert with_columns(columns).group_column == expected
    assert with_columns(columns, attribute_columns=tuple(columns)).group_column is None


@pytest.mark.parametrize("columns", [{"patient_id": ROWS // 4, "slide_id": ROWS % 20}, {"subject": ROWS % 3}])
def test_where_that_is_ambiguous_it_stops_and_names_the_setting(with_columns, columns):
    with pytest.raises(InputError, match=r"data\.group_column"):
        with_columns(columns).audited(PETS)
    assert with_columns(columns, group_column=None).audited(PETS).groups is None
