"""What a label cell means. The tables hold no images, so nothing else can be wrong with them."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ladder_ray.core.classes import Classes, audited_classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings, ModelSettings
from ladder_ray.data.reading import Data

ANIMALS = Classes(("cat", "dog", "owl"))
TWO = Classes.numbered(2)
DOG = audited_classes(ANIMALS, ModelSettings(output="dog"))[0]
EDEMA = audited_classes(Classes(("Edema",)), ModelSettings())[0]


@pytest.fixture
def read(tmp_path):
    def reader(cells, classes, names=None, **settings):
        frame = pd.DataFrame(cells if isinstance(cells, dict) else {"label": cells}).assign(note="any")
        if names or isinstance(frame.iloc[0, 0], list):
            about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names or []}}}})}
            pq.write_table(pa.table(frame).replace_schema_metadata(about), file := tmp_path / "a.parquet")
        else:
            frame.assign(file_name="").to_csv(file := tmp_path / "a.csv", index=False, sep=";")
        return Data(Location.of(file), DataSettings(**settings), images=False).audited(classes)

    return reader


def test_a_number_is_the_same_label_in_any_spelling(read):
    cells = ["1", "1.00", "01", "+1", "1,0", "0", "0.0", "-0", "00"]
    for classes, settings in ((TWO, {}), (TWO, {"positive": "1.0"}), (EDEMA, {}), (ANIMALS, {})):
        assert read(cells, classes, **settings).labels.tolist() == [1] * 5 + [0] * 4
    assert read(["1", "TRUE", "yes", "0", "False", "-1"], EDEMA, positive=1).labels.tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("cell", ["", "NA", "nan", "#N/A", "NULL", "<NA>", "?", ".", "unknown", "None", "pending"])
def test_a_missing_label_is_negative_only_when_the_user_says_so(read, cell):
    cells = ["1", cell, "0"]
    with pytest.raises(InputError, match=r"row 3: .*missing_label=skip .* data.missing_label=negative"):
        read(cells, TWO, positive=1)
    skipped = read(cells, TWO, positive=1, missing_label="skip")
    assert (skipped.labels.tolist(), [one.what for one in skipped.left_out]) == ([1, 0], ["1"])
    assert read(cells, TWO, positive=1, missing_label="negative").labels.tolist() == [1, 0, 0]


def test_a_class_may_be_called_like_a_missing_label(read):
    assert read(["NA", "unknown", "EU"], Classes(("EU", "NA", "unknown"))).labels.tolist() == [1, 2, 0]


@pytest.mark.parametrize("hidden", ["", "-1", "NA", "unknown"])
@pytest.mark.parametrize("settings", [{}, {"positive": 1}])
def test_a_test_split_whose_labels_are_withheld_is_left_out(read, hidden, settings):
    table = read({"label": ["0", "1", hidden, hidden], "split": ["val", "val", "test", "test"]}, TWO, **settings)
    assert (table.labels.tolist(), [one[:2] for one in table.left_out]) == (
        [0, 1],
        [("2", "They have no label"), ("3", "They have no label")],
    )


def test_minus_one_is_never_read_as_one(read):
    with pytest.raises(InputError, match=r'label "-1" is not one of.*data\.positive'):
        read(["1", "-1"], TWO)
    split = ["val", "val", "test"]
    assert read({"label": ["1", "-1", "-1"], "split": split}, TWO, positive=1).labels.tolist() == [1, 0, 0]
    assert read(["-1", "1"], Classes(("1", "-1"))).labels.tolist() == [1, 0]
    with pytest.raises(InputError, match="read as missing"):
        read([1, -1], TWO, names=["no", "yes"], positive="yes")


def test_a_soft_label_is_not_taken_for_a_negative(read):
    with pytest.raises(InputError, match=r'row 3: the label "0\.8" is neither 0 nor 1'):
        read(["1", "0.8"], TWO, positive=1)


@pytest.mark.parametrize(
    "written", [list, str, lambda row: str(np.array(row, float)), lambda row: "{} {} {}".format(*row)]
)
@pytest.mark.parametrize("positive", [None, 1, "dog"])
def test_multi_hot_lists_give_the_audited_outputs_own_entry(read, written, positive):
    rows = [[1, 0, 0], [0, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 1]]
    assert read(list(map(written, rows)), DOG, positive=positive).labels.tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("cells", [[[0], [1, 2], []], ["cat", "dog|owl", ""], ["0", "1 2", "0 2"]])
def test_lists_of_names_or_indices_give_whether_it_is_among_them(read, cells):
    assert read(cells, DOG).labels.tolist() == [0, 1, 0]


def test_names_with_spaces_between_are_a_list_if_they_are_the_models_outputs(read):
    assert read(["dog", "cat dog", "hot dog"], DOG, positive="dog").labels.tolist() == [1, 1, 0]


def test_one_hot_lists_and_columns_give_the_class(read):
    assert read([[0, 0, 1], [1, 0, 0]], ANIMALS).labels.tolist() == [2, 0]
    assert read({"Owl": [1.0, 0, 0], "cat": [0, 1, 0], "dog": ["", "", 1]}, ANIMALS).labels.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("cells", "classes", "message"),
    [
        ([[0, 1, 1], [1, 0, 0]], ANIMALS, "several classes.*model.multi_label"),
        ({"cat": [1, 0], "dog": [0, 0]}, ANIMALS, 'row 3: "cat, dog" is empty'),
        ([[0, 1, 1, 0], [1, 0, 0, 0]], DOG, "lists of 4 zeros and ones, and the model has 3 outputs"),
        ({"a": [1, 0], "b": [0, 1]}, ANIMALS, "one-hot columns"),
    ],
)
def test_indicators_that_do_not_give_one_class_are_refused(read, cells, classes, message):
    with pytest.raises(InputError, match=message):
        read(cells, classes)


def test_two_classes_of_one_name_are_told_apart_by_their_indices(read):
    model = Classes(("crane bird", "owl", "crane"))
    assert read([0, 1, 2], model, names=["crane", "owl", "crane"]).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("cells", "names"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_have_one_spelling(read, cells, names):
    classes = Classes(tuple(unicodedata.normalize(names, name) for name in ("café", "thé")))
    assert read([unicodedata.normalize(cells, name) for name in ("thé", "Café")], classes).labels.tolist() == [1, 0]


def test_a_new_classifier_gets_no_class_for_missing_labels_or_other_spellings(tmp_path):
    (tmp_path / "a.csv").write_text("label\n1\n1\n1.0\n0\nNA\n")
    assert Data(Location.of(tmp_path / "a.csv"), DataSettings(), images=False).class_names() == ("0", "1")


@pytest.mark.parametrize(("policy", "expected"), [("skip", [1, 0]), ("negative", [1, 0, 0]), ("positive", [1, 1, 0])])
def test_an_uncertain_label_counts_as_the_user_says(read, policy, expected):
    for classes, settings in ((EDEMA, {}), (EDEMA, {"positive": 1}), (TWO, {})):
        assert read(["1", "-1.0", "0"], classes, uncertain_label=policy, **settings).labels.tolist() == expected
    reversed_order = read(["ill", "-1", "well"], Classes(("ill", "well")), uncertain_label=policy, positive="ill")
    assert (1 - reversed_order.labels).tolist() == expected
    assert read(["-1", "1"], Classes(("1", "-1")), uncertain_label=policy).labels.tolist() == [1, 0]
