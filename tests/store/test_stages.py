import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.store.shards import Shards, write_shard
from ladder_ray.store.stages import Stage
from ladder_ray.store.texts import CachedTexts


def test_a_stage_is_found_again_by_its_inputs_alone(tmp_path):
    stages, heads = Location.of(tmp_path), Heads.single(np.eye(2) / 3, np.ones(2))
    Stage(stages, "fit", Heads, np.arange(3), "a").commit(heads)
    np.testing.assert_array_equal(Stage(stages, "fit", Heads, np.arange(3), "a").load().weight, heads.weight)
    assert Stage(stages, "fit", Heads, np.arange(1, 4), "a").load() is None


def test_a_damaged_stage_is_computed_again(tmp_path):
    stage = Stage(Location.of(tmp_path), "count", int)
    stage.commit(1111)
    manifest = next(tmp_path.glob("*/manifest"))
    manifest.write_bytes(manifest.read_bytes()[:-1])
    assert stage.load_or(lambda: 7) == 7
    assert stage.load() == 7


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder, blocks = (
        Location.of(tmp_path_factory.mktemp("shards")),
        np.random.default_rng(0).permutation(30).reshape(3, 10),
    )
    written = [
        write_shard(folder, f"{at}", rows, {"vector": np.outer(rows, [1, 2])}, {}) for at, rows in enumerate(blocks)
    ]
    return Shards(
        folder, (*written, write_shard(folder, "bad", np.empty(0, int), {"vector": np.empty((0, 2))}, {30: "torn"}))
    )


@given(st.lists(st.integers(0, 29)))
def test_shards_give_back_any_rows_in_the_order_asked(shards, rows):
    np.testing.assert_array_equal(shards.read("vector", np.array(rows, int)), np.outer(rows, [1, 2]))


def test_a_changed_shard_is_noticed(tmp_path):
    folder = Location.of(tmp_path)
    shards = Shards(folder, (write_shard(folder, "a", np.arange(2), {"vector": np.ones((2, 2))}, {}),))
    assert shards.whole()
    write_shard(folder, "a", np.arange(2), {"vector": np.zeros((2, 2))}, {})
    assert not shards.whole()


def test_a_text_is_embedded_once_and_is_not_stored(tmp_path):
    asked = []

    class Lengths:
        def embed_texts(self, texts):
            asked.extend(texts)
            return np.array([[len(text)] for text in texts], np.float32)

    CachedTexts(Location.of(tmp_path), Lengths, Progress()).embed_texts(["private", "b"])
    again = CachedTexts(Location.of(tmp_path), Lengths, Progress()).embed_texts(["cc", "private"])
    assert again.tolist() == [[2], [7]]
    assert asked == ["private", "b", "cc"]
    assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())
