import numpy as np
import pytest

from ladder_ray.core.location import Location
from ladder_ray.run.embedding_cache import EmbeddingCache
from ladder_ray.run.shards import Shards, write_shard


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path / "cache"))


def names(numbers):
    return np.array([f"image{at}" for at in numbers], object)


def add(cache, run, numbers):
    folder, vectors = Location.of(run / "embeddings-a"), np.outer(numbers, np.ones(256))
    columns = {"vector": vectors, "properties": vectors[:, :2]}
    cache.add(folder, [write_shard(folder, names(numbers), np.full(len(numbers), "", object), columns)])


def filled(cache, run, numbers, encoder="a"):
    return cache.fill(Shards.found(Location.of(run / f"embeddings-{encoder}"), names(numbers)))


def test_another_run_gets_its_own_copy_of_what_it_needs(tmp_path):
    add(cache := EmbeddingCache(1e9), tmp_path / "one", range(10))
    found = filled(cache, tmp_path / "two", [7, 20, 3])
    assert found.missing.tolist() == [False, True, False]
    assert found.read("vector", np.array([0, 2]))[:, 0].tolist() == [7, 3]
    assert not filled(EmbeddingCache(0), tmp_path / "two", [3]).missing.any()
    assert filled(EmbeddingCache(0), tmp_path / "three", [3]).missing.all()
    assert filled(cache, tmp_path / "three", [3], encoder="b").missing.all()
    assert (tmp_path / "cache/embeddings").stat().st_mode & 0o077 == 0


def test_a_damaged_file_is_passed_over(tmp_path):
    add(cache := EmbeddingCache(1e9), tmp_path / "one", range(10))
    (file,) = tmp_path.glob("cache/embeddings/*/*")
    file.write_bytes(file.read_bytes()[:3000] + b"x" + file.read_bytes()[3001:])
    assert filled(cache, tmp_path / "two", [7]).missing.all()


def test_what_was_used_longest_ago_makes_room(tmp_path):
    cache = EmbeddingCache(250_000)
    for start in (0, 100, 200):
        add(cache, tmp_path / "one", range(start, start + 100))
        filled(cache, tmp_path / f"user{start}", [0])
    assert filled(cache, tmp_path / "two", [0, 100, 200]).missing.tolist() == [False, True, False]
