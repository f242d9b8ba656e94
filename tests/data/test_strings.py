"""Operations on Arrow columns give what the same rule gives on a Python list."""

import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.cells import text
from ladder_ray.data.columns import clean_path, clean_paths, id_key, id_keys
from ladder_ray.data.sources import open_table
from ladder_ray.data.strings import BATCH, Column, as_strings

CELLS = st.lists(st.text("aB\0é\uffff\U0001f600", max_size=2), max_size=12)


def assert_holds(column, cells):
    assert list(column) == cells
    assert column.values.to_pylist() == sorted(set(cells))


@given(CELLS, CELLS)
def test_a_column_is_its_cells(first, second):
    cells = first + second
    column = Column.of_batches([as_strings(first), as_strings(second)])
    assert_holds(column, cells)
    assert_holds(column[::-2], cells[::-2])
    assert_holds(column.rewritten(str.upper, where="a"), [cell.upper() if "a" in cell else cell for cell in cells])
    assert_holds(Column.joined([column, column[::-1]], "|"), [*map("|".join, zip(cells, cells[::-1], strict=True))])
    assert_holds(column.with_cells(np.arange(len(second)), as_strings(second)), second + cells[len(second) :])
    assert list(column.counts.items()) == list(Counter(cells).items())
    assert column.first_equal().tolist() == [cells.index(cell) for cell in cells]
    assert column.map(len, int).tolist() == [len(cell) for cell in cells]
    assert ("" in column, column.count("a")) == ("" in cells, cells.count("a"))


@given(st.lists(st.text("a./\\e\u0301", max_size=6)))
def test_no_path_that_needs_cleaning_is_passed_over(paths):
    assert_holds(clean_paths(Column.of(paths)), [clean_path(path) for path in paths])
    assert id_keys(as_strings(paths)).to_pylist() == [id_key(path) for path in paths]


def test_a_lone_surrogate_is_escaped():
    assert list(Column.of(["caf\udce9"])) == ["caf\\udce9"]


def test_parquet_values_read_as_a_csv_file_would_write_them(tmp_path):
    spaces = "".join(filter(str.isspace, map(chr, range(sys.maxunicode))))
    table = pa.table(
        {
            "words": [f"{spaces}a b{spaces}", None, "\u200bc"],
            "integers": [-7, None, 2**62],
            "floats": [1.0, None, float("nan")],
            "zeros": pa.array([0.0, -0.0, 0.1], pa.float32()),
            "booleans": [True, None, False],
            "categories": pa.array([" x", None, " x"]).dictionary_encode(),
            "lists": [[1, 2], None, []],
            "nothing": [None] * 3,
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    sheet = open_table(Location.of(tmp_path / "a.parquet"), ()).sheet
    for name, values in table.to_pydict().items():
        assert_holds(sheet.column(name), [text(value) for value in values])


def test_rows_beyond_the_first_batch_are_named_rightly(tmp_path):
    lines = [b"id,label", *(b"%d,cat" % row for row in range(BATCH + 5)), b"3,chi\xe9n"]
    (tmp_path / "a.csv").write_bytes(b"\n".join(lines))
    sheet = open_table(Location.of(tmp_path / "a.csv"), ["id"]).sheet
    assert sheet.take([BATCH + 1, 2]).numbers("id").tolist() == [BATCH + 1, 2]
    with pytest.raises(InputError, match=rf'row {len(lines)}: id "3" is already in a.csv, row 5\.'):
        sheet.refuse_repeats(sheet.column("id"), "id")
    for _ in range(2):  # a refusal must not lose the column
        with pytest.raises(InputError, match=f'row {len(lines)}: "label" is not UTF-8'):
            sheet.column("label")
