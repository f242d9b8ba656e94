import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.errors import InputError, printable
from ladder_ray.data.cells import is_missing, items, read_numbers, spelling, spellings
from ladder_ray.data.strings import Column

AMOUNTS = st.lists(st.integers(-(10**9), 10**9).map(lambda cents: cents / 100), min_size=1, max_size=8)
LOCALES = {
    "plain": ("", "."),
    "English": (",", "."),
    "German": (".", ","),
    "French": ("\u202f", ","),
    "Swiss": ("'", "."),
}


def numbers(cells, semicolons=False):
    return read_numbers(pa.array(cells), lambda row: f"row {row}", semicolons=semicolons).tolist()


@given(AMOUNTS, st.sampled_from(list(LOCALES.values())), st.booleans())
def test_numbers_read_the_same_in_any_locale(amounts, marks, semicolons):
    cells = [f"{one:,.2f}".translate(str.maketrans(dict(zip(",.", marks, strict=True)))) for one in amounts]
    assert numbers(cells, semicolons) == amounts


@pytest.mark.parametrize(
    ("cells", "semicolons"), [(["950", "1.200"], True), (["950", "1,200"], True), (["950", "1,200"], False)]
)
def test_a_number_that_can_be_read_two_ways_is_refused(cells, semicolons):
    with pytest.raises(InputError, match="row 1 is ambiguous"):
        numbers(cells, semicolons)


@pytest.mark.parametrize(
    ("cells", "semicolons", "expected"),
    [
        (["950", "1.200"], False, [950, 1.2]),
        (["0.5", "1.200"], True, [0.5, 1.2]),
        (["0,5", "1.200"], True, [0.5, 1200]),
        (["1.200.000", "1.200"], True, [1_200_000, 1200]),
        (["1,5E-03", "\u22122", "+3"], True, [0.0015, -2, 3]),
    ],
)
def test_the_rest_of_its_column_can_settle_it(cells, semicolons, expected):
    assert numbers(cells, semicolons) == expected


def test_marks_that_contradict_each_other_are_refused_and_missing_cells_are_not():
    with pytest.raises(InputError, match="is not a number"):
        numbers(["1,5", "2.25"])
    assert np.isnan(numbers(["NA", "", "#N/A", "null", "7"])).tolist() == [True] * 4 + [False]


@given(st.integers(-(10**18), 10**18), st.sampled_from(["{}", "{:021}", "{}.0", "{}.00", "{:+}", "{}e0", "{},0"]))
def test_a_whole_number_has_one_spelling_and_loses_no_digit(number, form):
    assert list(spellings(Column.of([form.format(number)]))) == [str(number)]


@given(st.lists(st.text("019+-.eENaA/ é\u2212\uff11ß", max_size=4)))
def test_a_column_is_spelt_as_each_of_its_cells(cells):
    assert list(spellings(Column.of(cells))) == ["" if is_missing(cell) else spelling(cell) for cell in cells]


@pytest.mark.parametrize("cell", ["a b|c", "a b, c", "a b;c", "['a b', 'c']", '["a b","c"]', "['a b' 'c']", "{a b,c}"])
def test_a_list_in_any_notation(cell):
    assert items(cell) == ["a b", "c"]


def test_words_with_a_space_are_no_list_and_numbers_are():
    assert [items(cell) for cell in ("hot dog", "16 0", "[0. 1.]", "[]")] == [None, ["16", "0"], ["0.", "1."], []]


@given(st.text())
def test_any_text_is_printed_on_one_line(text):
    assert len(printable(f"a\n{text}\u2028b").splitlines()) == 1
