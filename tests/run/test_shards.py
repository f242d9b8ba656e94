import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.errors import DamagedShardError
from ladder_ray.core.location import Location
from ladder_ray.run.shards import Shards, write_shard

IMAGES = np.array([f"image {row}" for row in range(32)], object)


def write(folder, rows):
    problems = np.where(rows == 30, "torn", "").astype(object)
    columns = {"vector": np.outer(rows, [1, 2]), "properties": np.zeros((len(rows), 1))}
    return write_shard(Location.of(folder), IMAGES[rows], problems, columns)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for rows in np.array_split(np.random.default_rng(0).permutation(31), 3):
        write(folder, rows)
    return Location.of(folder)


@given(st.permutations(range(32)), st.lists(st.integers(0, 29)))
def test_a_table_in_any_order_finds_its_images_and_reads_them_in_the_order_asked(folder, order, asked):
    shards, row_of = Shards.found(folder, IMAGES[order]), np.argsort(order)
    np.testing.assert_array_equal(shards.read("vector", row_of[asked]), np.outer(asked, [1, 2]))
    assert (shards.unreadable, np.flatnonzero(shards.missing).tolist()) == ({row_of[30]: "torn"}, [row_of[31]])


def outcome_of_reading(folder, rows, asked):
    """Whether the shard of these rows is passed over, discarded or read. Whatever it does give must be right."""
    shards = Shards.found(Location.of(folder), IMAGES[rows])
    if shards.missing.all():
        return "passed over"
    assert shards.unreadable == {rows.tolist().index(30): "torn"}
    try:
        vectors, properties = shards.gather(asked, "vector", "properties")
    except DamagedShardError:
        assert not any(folder.iterdir())
        return "discarded"
    assert vectors.tolist() == np.outer(rows[asked], [1, 2]).tolist()
    assert properties.tolist() == [[0]] * len(asked)
    return "read"


@pytest.mark.slow
@pytest.mark.parametrize("bit", range(8))
def test_a_damaged_shard_is_never_read_wrongly(tmp_path, monkeypatch, bit):
    monkeypatch.setattr("ladder_ray.run.shards._GROUP_BYTES", 24)  # three rows
    rows, outcomes = np.arange(25, 32), set()
    file = tmp_path / write(tmp_path, rows).name
    whole = file.read_bytes()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << bit
        file.write_bytes(damaged)
        # No row group's last row is asked for, since a shift of the rows would put that one out of range.
        outcomes.add(outcome_of_reading(tmp_path, rows, np.array([3, 0, 1])))
    assert outcomes == {"passed over", "discarded", "read"}


def test_a_shard_of_an_earlier_release_is_read_as_pyarrow_reads_it(tmp_path):
    (released,) = Path(__file__).parents[1].glob("released/0.3.0/run/stages/features-*/*.parquet")
    table = pq.read_table(shutil.copy(released, tmp_path))
    shards = Shards.found(Location.of(tmp_path), table["image"].to_pylist())
    rows = np.arange(len(table))[::-1]
    assert shards.readable.all()
    vectors, measures = shards.gather(rows, "vector", "properties")
    assert [vector.tobytes() for vector in vectors] == table["vector"].take(rows).to_pylist()
    assert [taken.tobytes() for taken in measures[:, :12]] == table["properties"].take(rows).to_pylist()
    assert np.isnan(measures[:, 12:]).all()


@pytest.mark.parametrize(("count", "width"), [(1, 1), (30_000, 2), (2500, 9), (1500, 2048), (3, 400_000)])
def test_rows_fetched_by_their_row_groups_are_those_that_pyarrow_reads(tmp_path, count, width):
    rng, images = np.random.default_rng(0), np.arange(count).astype(str).astype(object)
    columns = {"vector": rng.random((count, width), np.float32), "properties": rng.random((count, 300), np.float32)}
    name = write_shard(Location.of(tmp_path), images, np.full(count, "", object), columns).name
    table, shards = pq.read_table(tmp_path / name), Shards.found(Location.of(tmp_path), images)
    for rows in (np.arange(count)[::-1], rng.integers(count, size=count // 50 + 2)):
        for column, found in zip(columns, shards.places(rows).read(*columns), strict=True):
            assert [one.tobytes() for one in found] == table[column].take(rows).to_pylist()
            np.testing.assert_array_equal(found, columns[column][rows])


@pytest.mark.parametrize("options", [{"compression": "snappy"}, {"data_page_size": 8, "write_batch_size": 2}])
def test_a_shard_that_another_program_saved_again_is_not_used(tmp_path, options):
    file = tmp_path / write(tmp_path, np.arange(20)).name
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pq.read_table(file), file, **plain | options)
    assert Shards.found(Location.of(tmp_path), IMAGES[:20]).missing.all()
